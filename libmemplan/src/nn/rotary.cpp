#include "nn/rotary.h"

#include <utility>

#include "spec/behaviour/models.h"
#include "torch/ops.h"

namespace memplan {
namespace {

Tensor rotate_half(const Tensor& x) {
  const Tensor first = slice(x, -1, x.size(-1) / 2);
  const Tensor second = slice(x, -1, x.size(-1) - x.size(-1) / 2);
  return cat(negate(second, "negated"), first, -1, "rotated");
}

// `x[..., :width]`, which is a plain alias if that leaves nothing out.
Tensor leading_part(const Tensor& x, std::int64_t width) {
  return width == x.size(-1) ? expand(x, x.shape()) : slice(x, -1, width);
}

}  // namespace

void add_rotary_tables(Inputs& inputs, std::int64_t rows, std::int64_t width, bool keep_fp32) {
  const Tensor& x = inputs.hidden;
  const Tensor frequencies = empty_beside(x, {rows, x.size(1), width / 2}, DType::float32, "frequencies");
  if (rotary_angles_are_matrix_product(x.process().stack())) x.process().use_blas(x.place());
  const Tensor angles = cat(frequencies, frequencies, -1, "angles");
  const Tensor cos = scale(empty_like(angles, "cos"), "cos");
  const Tensor sin = scale(empty_like(angles, "sin"), "sin");
  inputs.cos = keep_fp32 ? cos : to(cos, x.dtype());
  inputs.sin = keep_fp32 ? sin : to(sin, x.dtype());
}

void add_sectioned_rotary_tables(Inputs& inputs, std::int64_t width) {
  const Tensor& x = inputs.hidden;
  const Tensor frequencies = empty_beside(x, {3, x.size(0), x.size(1), width / 2}, DType::float32, "frequencies");
  x.process().use_blas(x.place());
  Tensor cos = scale(empty_like(frequencies, "cos"), "cos");
  Tensor sin = scale(empty_like(frequencies, "sin"), "sin");
  for (Tensor* table : {&sin, &cos}) *table = empty_beside(x, x.shape().with(2, width), DType::float32, "table");
  inputs.cos = to(cos, x.dtype());
  inputs.sin = to(sin, x.dtype());
}

Tensor apply_rotary(const Tensor& x, const Inputs& inputs, int head_axis) {
  const Tensor straight = mul(x, unsqueeze(inputs.cos, head_axis));
  const Tensor turned = mul(rotate_half(x), unsqueeze(inputs.sin, head_axis));
  return add(straight, turned, "rotary");
}

Tensor apply_partial_rotary(const Tensor& x, const Inputs& inputs) {
  const Tensor turning = leading_part(x, inputs.cos.size(-1));
  const Tensor passing = slice(x, -1, x.size(-1) - inputs.cos.size(-1));
  return cat(apply_rotary(turning, inputs), passing, -1, "rotary");
}

void apply_partial_rotary(Tensor& query, Tensor& key, const Inputs& inputs, bool joins_in_turn) {
  const std::int64_t width = inputs.cos.size(-1);
  const Tensor query_turning = leading_part(query, width);
  const Tensor query_passing = slice(query, -1, query.size(-1) - width);
  const Tensor key_turning = leading_part(key, width);
  const Tensor key_passing = slice(key, -1, key.size(-1) - width);
  Tensor rotated_query = apply_rotary(query_turning, inputs);
  if (joins_in_turn) rotated_query = cat(rotated_query, query_passing, -1, "rotary");
  Tensor rotated_key = apply_rotary(key_turning, inputs);
  if (!joins_in_turn) rotated_query = cat(rotated_query, query_passing, -1, "rotary");
  rotated_key = cat(rotated_key, key_passing, -1, "rotary");
  query = std::move(rotated_query);
  key = std::move(rotated_key);
}

}  // namespace memplan
