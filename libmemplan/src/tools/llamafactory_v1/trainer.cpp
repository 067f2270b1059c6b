// v1/core/base_trainer.py
#include "trainers/trainer.h"

#include "nn/loss.h"
#include "tools/llamafactory_v1/v1.h"
#include "torch/ops.h"
#include "trainers/token_scores.h"

namespace memplan {
namespace {

// The model is given the labels, and so holds the graph of a loss that nothing reads beside the trainer's own.
class V1Trainer : public Trainer {
 public:
  using Trainer::Trainer;

  Outputs compute_loss(const TokenBatch& batch) override {
    const Outputs outputs = Trainer::compute_loss(batch);
    const auto label = as_logits();
    const Tensor wide = widen_logits(outputs.logits);
    const Tensor shifted = contiguous(without_last_token(wide));
    last_loss_ = cross_entropy(reshape(shifted, {-1, shifted.size(-1)}), batch.labels);
    return {.loss = last_loss_};
  }

 private:
  Tensor last_loss_;  // a variable of the loop holds it, and so its graph's leaves, until the next is made
};

}  // namespace

std::unique_ptr<Trainer> make_v1_trainer(Distribution& model) { return construct<V1Trainer>(model); }

}  // namespace memplan
