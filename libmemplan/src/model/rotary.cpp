#include "model/rotary.h"

#include "tensor/ops.h"

namespace memplan {
namespace {

Tensor rotate_half(const Tensor& x) {
  const Tensor first = slice(x, -1, x.size(-1) / 2);
  const Tensor second = slice(x, -1, x.size(-1) - x.size(-1) / 2);
  return cat(scale(second, "negated"), first, -1, "rotated");
}

}  // namespace

void add_rotary_tables(Inputs& inputs, std::int64_t rows, std::int64_t width, bool keep_fp32) {
  const Tensor& x = inputs.hidden;
  const Tensor frequencies = empty_beside(x, {rows, x.size(1), width / 2}, DType::float32, "frequencies");
  x.process().use_blas(x.place());
  const Tensor angles = cat(frequencies, frequencies, -1, "angles");
  const Tensor cos = scale(empty_like(angles, "cos"), "cos");
  const Tensor sin = scale(empty_like(angles, "sin"), "sin");
  inputs.cos = keep_fp32 ? cos : to(cos, x.dtype());
  inputs.sin = keep_fp32 ? sin : to(sin, x.dtype());
}

Tensor apply_rotary(const Tensor& x, const Inputs& inputs) {
  const Tensor straight = mul(x, unsqueeze(inputs.cos, 1));
  const Tensor turned = mul(rotate_half(x), unsqueeze(inputs.sin, 1));
  return add(straight, turned, "rotary");
}

Tensor apply_partial_rotary(const Tensor& x, const Inputs& inputs) {
  const Tensor turning = slice(x, -1, inputs.cos.size(-1));
  const Tensor passing = slice(x, -1, x.size(-1) - inputs.cos.size(-1));
  return cat(apply_rotary(turning, inputs), passing, -1, "rotary");
}

}  // namespace memplan
