#include "train/weights/quantization.h"

#include <algorithm>

#include "base/errors.h"
#include "job/behaviour/families.h"
#include "train/weights/bnb4.h"

namespace memplan {

bool is_quantizable(const CausalLm& model, const Parameter& parameter) {
  const Weights& weights = model.process().job().weights;
  const Module& owner = *parameter.owner;
  const auto names_owner = [&](const std::string& name) { return owner.path_ends_with(name); };
  const auto is_skipped_subclass = [&] {
    const bool by_bitsandbytes =
        weights.quantization == Quantization::bnb4 || weights.quantization == Quantization::bnb8;
    return by_bitsandbytes && static_cast<const Linear&>(owner).subclassed &&
           quantizer_skips_linear_subclasses(model.process().stack());
  };
  return weights.quantization != Quantization::none && owner.kind() == ModuleKind::linear && !is_skipped_subclass() &&
         parameter.shape.rank() == 2 && &owner != &model.head() &&
         std::ranges::none_of(weights.unquantized_modules, names_owner);
}

Bytes expected_bytes(const CausalLm& model, const Parameter& parameter) {
  const std::int64_t count = parameter.shape.numel();
  return is_quantizable(model, parameter) ? count / 2 : count * size_of(model.process().job().weights.dtype);
}

void quantize(Parameter& weight) {
  const Weights& weights = weight.owner->process().job().weights;
  if (weights.quantization != Quantization::bnb4 || weights.prequantized) {
    throw Unsupported("of the kinds of quantization, only load_in_4bit is modelled");
  }
  quantize_4bit(weight);
}

}  // namespace memplan
