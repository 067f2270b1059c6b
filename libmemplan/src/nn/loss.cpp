#include "nn/loss.h"

#include "spec/behaviour/models.h"
#include "torch/ops.h"
#include "torch/process.h"

namespace memplan {
namespace {

// With several rows, the logits less their last position are a copy.
Tensor loss_of_shifted_logits(const Tensor& logits, const Tensor& labels) {
  const Tensor shifted = contiguous(slice(logits, 1, logits.size(1) - 1));
  shifted.relabel(Category::logits, "logits");
  const Tensor targets = contiguous(slice(labels, -1, labels.size(-1) - 1));
  return scale(cross_entropy(reshape(shifted, {targets.numel(), shifted.size(-1)}), targets), "loss");
}

}  // namespace

Tensor tokens_to_keep(const Tensor& hidden, const TokenBatch& batch) {
  if (batch.logits_to_keep == 0) return hidden;
  if (!batch.keeps_by_mask) return slice(hidden, 1, batch.logits_to_keep);
  const Tensor positions = empty_beside(hidden, {batch.logits_to_keep}, DType::int64, "positions");
  return unsqueeze(index_rows(reshape(hidden, {-1, hidden.size(-1)}), positions), 0);
}

Tensor widen_logits(const Tensor& logits) {
  Tensor wide = to(logits, DType::float32);
  wide.relabel(Category::logits, "logits");
  return wide;
}

Tensor causal_lm_loss(const Architecture& architecture, const Tensor& logits, const Tensor& labels) {
  const Stack& stack = logits.process().stack();
  const Tensor wide = loss_stays_narrow(stack, architecture) ? logits : widen_logits(logits);
  if (loss_shifts_logits(stack)) return loss_of_shifted_logits(wide, labels);
  const Tensor padded = pad(labels, -1, labels.size(-1) + 1);
  const Tensor targets = contiguous(slice(padded, -1, labels.size(-1)));
  return scale(cross_entropy(reshape(wide, {-1, wide.size(-1)}), targets), "loss");
}

}  // namespace memplan
