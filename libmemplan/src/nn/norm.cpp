#include "nn/norm.h"

#include "spec/behaviour/models.h"
#include "torch/layer_norm.h"
#include "torch/ops.h"

namespace memplan {
namespace {

Tensor rms_norm(const Tensor& x, const Tensor& weight, bool weighs_in_fp32) {
  Tensor hidden = to(x, DType::float32);
  const Tensor variance = mean(pow(hidden), -1);
  Tensor inverse = rsqrt(shift(variance));
  hidden = mul(hidden, inverse, "normalized");
  inverse = {};
  if (weighs_in_fp32) return to(mul(weight, hidden, "output"), x.dtype());
  return mul(weight, to(hidden, x.dtype()), "output");
}

// Only the variance is computed from a widened copy.
Tensor narrow_rms_norm(const Tensor& x, const Tensor& weight) {
  const Tensor variance = mean(pow(to(x, DType::float32)), -1);
  Tensor hidden = mul(x, rsqrt(shift(variance)), "normalized");
  if (is_half(weight.dtype())) hidden = to(hidden, weight.dtype());
  return mul(weight, hidden, "output");
}

Tensor float_rms_norm(const Tensor& x, const Tensor& weight, bool offset) {
  Tensor hidden = to(x, DType::float32);
  Tensor factor = mean(pow(hidden), -1);
  factor = shift(factor);
  factor = offset ? rsqrt(factor) : pow(factor);
  Tensor output = mul(hidden, factor, "normalized");
  factor = {};
  hidden = {};
  factor = to(weight, DType::float32);
  if (offset) factor = shift(factor);
  output = mul(output, factor, "output");
  factor = {};
  return to(output, x.dtype());
}

}  // namespace

Tensor unweighted_rms_norm(const Tensor& x) {
  Tensor hidden = to(x, DType::float32);
  Tensor factor = mean(pow(hidden), -1);
  factor = rsqrt(shift(factor));
  hidden = mul(hidden, factor, "normalized");
  return to(hidden, x.dtype());
}

Norm::Norm(Module& parent, std::string name, std::int64_t width, NormKind kind)
    : Module(parent, std::move(name), kind == NormKind::layer ? "LayerNorm" : "RMSNorm", ModuleKind::norm),
      norm_kind_(kind) {
  add_parameter("weight", {width});
  if (kind == NormKind::layer) add_parameter("bias", {width});
}

Tensor Norm::forward(const Inputs& inputs) {
  if (kernel != nullptr) return kernel(inputs.hidden, parameter(0));
  if (layer_kernel != nullptr) return layer_kernel(inputs.hidden, parameter(0), parameter(1));
  if (norm_kind_ == NormKind::layer) return layer_norm(inputs.hidden, parameter(0), parameter(1));
  const bool offset = norm_kind_ == NormKind::rms_offset;
  if (offset || norm_kind_ == NormKind::rms_float) return float_rms_norm(inputs.hidden, parameter(0), offset);
  if (rms_norm_multiplies_narrow_input(process().stack())) return narrow_rms_norm(inputs.hidden, parameter(0));
  const bool wide = norm_kind_ == NormKind::rms_wide &&
                    !spec().architecture.text_family.has(Quirk::norms_cast_before_weight, process().stack());
  return rms_norm(inputs.hidden, parameter(0), wide);
}

}  // namespace memplan
