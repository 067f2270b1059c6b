#include "nn/eager_attention.h"

#include <utility>

#include "nn/activation.h"
#include "spec/behaviour/models.h"
#include "torch/autograd.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// `torch.max(scores, lowest)`
Tensor clamp_scores(const Tensor& scores) {
  Op op({"maximum"}, scores);
  op.save(scores);
  return op.finish(empty_like(scores, "scores"), [](Backward& pass) {
    const Tensor tied = compare(pass.saved(0));
    const Tensor halved = empty_like(pass.grad(), "grad");
    pass.give(0, empty_like(pass.grad(), "grad"));
    scratch(compare(pass.saved(0)));
  });
}

}  // namespace

Tensor eager_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs,
                       const AttentionOptions& options) {
  const Tensor keys = repeat_kv(key, query.size(1));
  const Tensor values = repeat_kv(value, query.size(1));
  Tensor weights = matmul(query, transpose(keys, 2, 3), "scores");
  weights = scale(weights, "scores");
  if (options.softcap) softcap(weights, "scores");
  if (inputs.mask) weights = add(weights, inputs.mask, "scores");
  if (inputs.mask && eager_attention_clamps_scores(query.process().stack())) weights = clamp_scores(weights);
  weights = to(softmax(weights, DType::float32), query.dtype());
  return contiguous(transpose(weigh_values(std::move(weights), values, inputs, options.dropout), 1, 2));
}

Tensor weigh_values(Tensor weights, const Tensor& values, const Inputs& inputs, double dropout_probability) {
  weights = dropout(weights, dropout_probability);
  if (inputs.attention_weights != nullptr) *inputs.attention_weights = weights;
  return matmul(weights, values, "output");
}

}  // namespace memplan
