#include "nn/experts/parametrized.h"

#include <utility>

namespace memplan {

void Parametrized::adapt(std::size_t parameter, std::unique_ptr<ParameterAdapter> adapter) {
  adapters_.resize(own_parameters.size());
  adapters_[parameter] = std::move(adapter);
}

// Each adapter wraps those before it, so the last is entered first.
Tensor Parametrized::forward(const Inputs& inputs) {
  const Scoped during_call(unpacked_, {});
  if (!adapters_enabled) return compute(inputs.hidden);
  for (auto adapter = adapters_.rbegin(); adapter != adapters_.rend(); ++adapter) {
    if (*adapter) (*adapter)->enter();
  }
  Tensor output = compute(inputs.hidden);
  for (const auto& adapter : adapters_) {
    if (adapter) adapter->leave();
  }
  return output;
}

Tensor Parametrized::weight(std::size_t index) const {
  const bool adapted = adapters_enabled && index < adapters_.size() && adapters_[index];
  return adapted ? adapters_[index]->read() : unadapted(*own_parameters[index]);
}

Tensor Parametrized::unadapted(const Parameter& parameter) const {
  if (!parameter.unpacks_when_read) return parameter.value;
  for (const auto& [known, dense] : unpacked_) {
    if (known == &parameter) return dense;
  }
  return unpacked_.emplace_back(&parameter, parameter.quantized->dequantized_weight()).second;
}

}  // namespace memplan
