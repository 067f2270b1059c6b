#include "nn/paired_rotary.h"

#include <utility>

#include "torch/ops.h"

namespace memplan {
namespace {

Tensor frequencies_for(const Tensor& embeddings, std::int64_t rows, std::int64_t width) {
  Tensor frequencies = empty_beside(embeddings, {rows, embeddings.size(1), width / 2}, DType::float32, "frequencies");
  embeddings.process().use_blas(embeddings.place());
  return frequencies;
}

}  // namespace

void add_half_tables(Inputs& inputs, const Tensor& embeddings, std::int64_t rows, std::int64_t width) {
  const Tensor frequencies = frequencies_for(embeddings, rows, width);
  const Tensor cos = scale(empty_like(frequencies, "cos"), "cos");
  const Tensor sin = scale(empty_like(frequencies, "sin"), "sin");
  inputs.cos = to(cos, embeddings.dtype());
  inputs.sin = to(sin, embeddings.dtype());
}

Tensor rotate_pairs(const Tensor& first, const Tensor& second, const Tensor& cos, const Tensor& sin) {
  Tensor left = mul(first, cos);
  left = sub(left, mul(second, sin));
  Tensor right = mul(second, cos);
  right = add(right, mul(first, sin));
  return cat(left, right, -1, "rotary");
}

Tensor complex_table(const Tensor& embeddings, std::int64_t rows, std::int64_t width) {
  const Tensor frequencies = frequencies_for(embeddings, rows, width);
  return scale(empty_beside(embeddings, frequencies.shape().with(-1, width), DType::int32, "rotations"), "rotations");
}

void rotate_as_complex(Tensor& query, Tensor& key, const Tensor& table) {
  const Tensor wide_query = to(query, DType::float32);
  const Tensor wide_key = to(key, DType::float32);
  Tensor new_query = to(mul(wide_query, table, "rotary"), query.dtype());
  Tensor new_key = to(mul(wide_key, table, "rotary"), key.dtype());
  query = std::move(new_query);
  key = std::move(new_key);
}

}  // namespace memplan
