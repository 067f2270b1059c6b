// v1/core/base_trainer.py
#include "trainers/trainer.h"

#include "nn/loss.h"
#include "tools/llamafactory_v1/v1.h"
#include "torch/autograd.h"
#include "torch/ops.h"
#include "trainers/token_scores.h"

namespace memplan {
namespace {

// The gradient is written over the logits, and then scaled token by token into a new tensor.
Tensor liger_loss_of_each_token(const Tensor& rows) {
  Op op({"liger_cross_entropy"}, rows);
  op.save(rows);
  return op.finish(empty_beside(rows, {}, rows.dtype(), "loss"),
                   [](Backward& pass) { pass.give(0, empty_like(pass.saved(0), "grad")); });
}

// The model is given the labels, and so holds the graph of a loss that nothing reads beside the trainer's own.
class V1Trainer : public Trainer {
 public:
  using Trainer::Trainer;

  Outputs compute_loss(const TokenBatch& batch) override {
    const bool by_liger = uses_liger(job().training);
    const Outputs outputs = by_liger ? predict_with_liger(batch) : Trainer::compute_loss(batch);
    const auto label = as_logits();
    const Tensor wide = widen_logits(outputs.logits);
    const Tensor shifted = contiguous(without_last_token(wide));
    const Tensor rows = reshape(shifted, {-1, shifted.size(-1)});
    last_loss_ = by_liger ? liger_loss_of_each_token(rows) : cross_entropy(rows, batch.labels);
    return {.loss = last_loss_};
  }

 private:
  // It asks for logits, and so Liger puts its plain cross-entropy in the place of PyTorch's, for every caller.
  Outputs predict_with_liger(const TokenBatch& batch) {
    Outputs outputs = predict_logits(model(), batch, job().training.use_cache);
    const auto label = as_logits();
    outputs.loss = kernel_library("liger")->cross_entropy(widen_logits(outputs.logits));
    return outputs;
  }

  Tensor last_loss_;  // a variable of the loop holds it, and so its graph's leaves, until the next is made
};

}  // namespace

std::unique_ptr<Trainer> make_v1_trainer(Distribution& model) { return construct<V1Trainer>(model); }

}  // namespace memplan
