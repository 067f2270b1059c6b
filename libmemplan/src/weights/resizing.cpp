#include "weights/resizing.h"

#include <vector>

#include "torch/ops.h"

namespace memplan {
namespace {

// A tied head follows the embedding, and a reward model's has no row for each token.
std::vector<Parameter*> weights_by_token(CausalLm& model) {
  Parameter& embedding = model.embedding().weight();
  Parameter& head = model.head().weight();
  if (&head == &embedding || head.shape[0] != embedding.shape[0]) return {&embedding};
  return {&embedding, &head};
}

// With `mean_resizing`, new rows are drawn from the mean and covariance of the old ones.
Tensor with_rows(const Tensor& old, std::int64_t rows, const Resizing& resizing) {
  Tensor resized = empty_beside(old, old.shape().with(0, rows), old.dtype(), "weight");
  if (!resizing.from_mean || rows <= old.size(0)) return resized;
  const auto category = categorized(old.process(), Category::workspace);
  const Tensor wide = to(old, DType::float32);
  const Tensor centred = empty_like(wide, "centred_for_resizing");
  old.process().use_blas(centred.place());
  const Tensor covariance = empty_beside(wide, {old.size(1), old.size(1)}, DType::float32, "covariance");
  const Tensor scaled = empty_like(covariance, "covariance");
  const Tensor factor = empty_like(covariance, "covariance");
  return resized;
}

}  // namespace

void use_stored_vocabulary(const Job& job, CausalLm& model) {
  const std::optional<Resizing>& resizing = job.weights.resizing;
  if (!resizing) return;
  for (Parameter* weight : weights_by_token(model)) weight->shape[0] = resizing->stored_rows;
}

void resize_embeddings(const Job& job, CausalLm& model) {
  Process& process = model.process();
  if (!job.weights.resizing) return;
  const Resizing& resizing = *job.weights.resizing;
  const std::int64_t rows = job.architecture.vocab_size;
  for (Parameter* weight : weights_by_token(model)) {
    const Scoped label(process.label, weight->label());
    if (partitions_at_load(job)) {  // its partitions already have their final size
      const Shape stored = weight->shape.with(0, resizing.stored_rows);
      scratch(with_rows(empty(process, stored, weight->value.dtype(), Place::card0, "gathered"), rows, resizing));
    } else {
      weight->shape[0] = rows;
      weight->assign(with_rows(weight->value, rows, resizing));
    }
  }
}

}  // namespace memplan
