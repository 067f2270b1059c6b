#include "train/optim/optimizer.h"

#include <string_view>

#include "base/errors.h"

namespace memplan {

Trained as_trained(const Parameter& parameter) {
  const Tensor& value = parameter.value;
  const bool decays = parameter.owner->kind() != ModuleKind::norm && std::string_view(parameter.name) != "bias";
  return {value.shape(),
          value.dtype(),
          result_place(value.place()),
          parameter.owner->scope(),
          decays,
          parameter.owner->kind() == ModuleKind::embedding};
}

Tensor OptimizerState::like(const Trained& tensor, const char* what) {
  process_.label.scope = tensor.scope;
  return empty(process_, tensor.shape, tensor.dtype, tensor.place, what);
}

std::vector<DType> OptimizerState::moments_of(const Trained& tensor) const {
  if (settings_.kind == OptimizerKind::sgd) return {};
  DType dtype = tensor.dtype;
  if (settings_.implementation == OptimizerImplementation::bitsandbytes) {
    const bool narrow = settings_.state_bits == 8 && tensor.shape.numel() >= 4096 && !tensor.is_embedding;
    dtype = narrow ? DType::uint8 : DType::float32;
  }
  return {dtype, dtype};
}

void OptimizerState::add_state(const Trained& tensor) {
  const auto keep = [&](const Shape& shape, DType dtype, const char* what) {
    state_.push_back(like({shape, dtype, tensor.place, tensor.scope}, what));
  };
  if (settings_.implementation == OptimizerImplementation::fused) keep({}, DType::float32, "step");
  if (settings_.implementation == OptimizerImplementation::bitsandbytes && tensor.distributed) {
    process_.raise(FaultKind::bnb_optimizer_on_dtensor);
  }
  const std::vector<DType> moments = moments_of(tensor);
  for (const DType dtype : moments) keep(tensor.shape, dtype, "moment");
  for (const DType dtype : moments) {
    if (dtype == DType::uint8) keep({ceil_div(tensor.shape.numel(), 256)}, DType::float32, "absmax");
  }
}

void OptimizerState::step_group(const std::vector<const Trained*>& group) {
  if (!started_) {
    for (const Trained* tensor : group) add_state(*tensor);
  }
  const OptimizerImplementation how = settings_.implementation;
  if (how == OptimizerImplementation::fused || how == OptimizerImplementation::bitsandbytes) return;
  std::vector<Tensor> roots;
  Tensor denominator;
  for (const Trained* tensor : group) {
    if (how == OptimizerImplementation::foreach && is_card(tensor->place)) {
      roots.push_back(like(*tensor, "exp_avg_sq_sqrt"));
    } else if (how == OptimizerImplementation::one_by_one) {
      denominator = like(*tensor, "denominator");  // adamw_hf finishes it in place
    } else {
      const Tensor root = like(*tensor, "exp_avg_sq_sqrt");
      denominator = like(*tensor, "denominator");
    }
  }
}

void OptimizerState::step(std::span<const Trained> tensors) {
  if (settings_.kind == OptimizerKind::sgd) return;
  if (settings_.kind != OptimizerKind::adamw || settings_.paged)
    throw Unsupported("optim: only AdamW and SGD are modelled");
  const Scoped label(process_.label, {0, Category::optimizer});
  for (const bool decays : {true, false}) {
    std::vector<const Trained*> group;
    for (const Trained& tensor : tensors) {
      if (tensor.decays == decays) group.push_back(&tensor);
    }
    step_group(group);
  }
  started_ = true;
}

}  // namespace memplan
