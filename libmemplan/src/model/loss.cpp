#include "model/loss.h"

#include "tensor/ops.h"

namespace memplan {

Tensor causal_lm_loss(const Tensor& logits, const Tensor& labels) {
  const Tensor wide = to(logits, DType::float32);
  wide.relabel(Category::logits, "logits");
  const Tensor padded = pad(labels, -1, labels.size(-1) + 1);
  const Tensor targets = contiguous(slice(padded, -1, labels.size(-1)));
  return scale(cross_entropy(reshape(wide, {-1, wide.size(-1)}), targets), "loss");
}

}  // namespace memplan
