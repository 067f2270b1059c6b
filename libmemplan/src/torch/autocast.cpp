#include "torch/autocast.h"

#include "torch/elementwise.h"

namespace memplan {
namespace {

bool is_eligible(const Tensor& tensor) {
  return tensor && tensor.process().autocast && is_floating(tensor.dtype()) && is_card(tensor.place());
}

}  // namespace

Tensor autocast_low(const Tensor& tensor) {
  if (!is_eligible(tensor)) return tensor;
  Process& process = tensor.process();
  const TensorImpl& impl = *tensor.impl();
  const DType dtype = process.autocast.value_or(impl.dtype);
  const bool cacheable = impl.dtype == DType::float32 && impl.requires_grad && impl.grad_fn == nullptr && !impl.is_view;
  if (!cacheable) return to(tensor, dtype);
  auto& cache = process.autocast_cache;
  const auto slot = static_cast<std::size_t>(impl.autocast_slot);
  if (slot < cache.size() && cache[slot].first.impl() == &impl) return cache[slot].second;
  tensor.impl()->autocast_slot = static_cast<int>(cache.size());
  return cache.emplace_back(tensor, to(tensor, dtype)).second;
}

Tensor autocast_fp32(const Tensor& tensor) { return is_eligible(tensor) ? to(tensor, DType::float32) : tensor; }

}  // namespace memplan
