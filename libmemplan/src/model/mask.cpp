#include "model/mask.h"

#include "tensor/ops.h"

namespace memplan {
namespace {

// Each condition is one more boolean square, and-ed with those before it.
Tensor boolean_mask(const TokenBatch& batch, const Tensor& embeddings, std::int64_t window) {
  const std::int64_t length = embeddings.size(1);
  const Shape whole{embeddings.size(0), 1, length, length};
  const auto square = [&](const Shape& shape) { return empty_beside(embeddings, shape, DType::boolean, "mask"); };
  Tensor mask = square(whole.with(0, 1));
  if (window > 0) mask = pointwise(mask, square(mask.shape()), "mask");
  if (batch.attention_mask || batch.position_ids) {
    mask = square(mask.shape());
    mask = square(whole);
  }
  return expand(mask, whole);
}

}  // namespace

Tensor causal_mask(const TokenBatch& batch, const Tensor& embeddings, std::int64_t window) {
  Process& process = embeddings.process();
  const auto category = categorized(process, Category::attention);
  const Attention kernel = process.job().training.attention;
  if (kernel == Attention::eager) {
    const Tensor mask = boolean_mask(batch, embeddings, window);
    return empty_beside(mask, mask.shape(), embeddings.dtype(), "mask");
  }
  process.synchronize();  // it looks for a zero in the mask
  if (kernel != Attention::sdpa) return batch.padded ? compare(batch.attention_mask) : Tensor();
  const bool past_window = window > 0 && embeddings.size(1) >= window;
  return batch.padded || batch.position_ids || past_window ? boolean_mask(batch, embeddings, window) : Tensor();
}

}  // namespace memplan
