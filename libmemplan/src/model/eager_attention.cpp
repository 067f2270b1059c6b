#include "model/eager_attention.h"

#include <utility>

#include "model/activation.h"
#include "tensor/ops.h"

namespace memplan {

Tensor eager_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs,
                       const AttentionOptions& options) {
  const Tensor keys = repeat_kv(key, query.size(1));
  const Tensor values = repeat_kv(value, query.size(1));
  Tensor weights = matmul(query, transpose(keys, 2, 3), "scores");
  weights = scale(weights, "scores");
  if (options.softcap) softcap(weights, "scores");
  if (inputs.mask) weights = add(weights, inputs.mask, "scores");
  weights = to(softmax(weights, DType::float32), query.dtype());
  return contiguous(transpose(weigh_values(std::move(weights), values, inputs, options.dropout), 1, 2));
}

Tensor weigh_values(Tensor weights, const Tensor& values, const Inputs& inputs, double dropout_probability) {
  weights = dropout(weights, dropout_probability);
  if (inputs.attention_weights != nullptr) *inputs.attention_weights = weights;
  return matmul(weights, values, "output");
}

}  // namespace memplan
