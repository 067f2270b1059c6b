// ms-swift's Seq2SeqTrainer, DPOTrainer and KTOTrainer (trainers/, rlhf_trainers/).
#include <algorithm>
#include <memory>

#include "nn/loss.h"
#include "tools/swift/swift.h"
#include "torch/autograd.h"
#include "torch/ops.h"
#include "trainers/reference.h"
#include "trainers/token_scores.h"
#include "trainers/trainer.h"

namespace memplan {
namespace {

// `prepare_logits_to_keep`: of one row the tokens that are scored; of several, all from the first that is.
TokenBatch with_scored_logits(const Job& job, TokenBatch batch) {
  if (!job.training.keeps_scored_logits) return batch;
  const std::int64_t width = batch.ids.size(1);
  const bool one_row = batch.ids.size(0) == 1;
  batch.keeps_by_mask = one_row && job.parallelism.visible_gpus == 1;
  const std::int64_t scored = batch.keeps_by_mask ? batch.layout.labels : width - job.batch.unscored;
  batch.logits_to_keep = std::clamp<std::int64_t>(scored + 1, 1, width);
  batch.labels = slice(batch.labels, 1, batch.logits_to_keep);
  return batch;
}

class SwiftSequenceTrainer : public Trainer {
 public:
  using Trainer::Trainer;

  Outputs compute_loss(const TokenBatch& given) override {
    const TokenBatch batch = with_scored_logits(job(), given);
    Outputs outputs = job().training.loss_by_token ? loss_by_token(batch) : Trainer::compute_loss(batch);
    process().synchronize();  // the accuracy
    return outputs;
  }

 private:
  // `per_token_loss_func`. The model gets no labels, so Liger does not fuse its head.
  Outputs loss_by_token(const TokenBatch& batch) {
    Outputs outputs = predict_logits(model(), batch);
    const auto label = as_logits();
    const Tensor logits = widen_logits(outputs.logits);
    outputs.loss = cross_entropy(reshape(logits, {-1, logits.size(-1)}), batch.labels);
    return outputs;
  }
};

// DPO scores both answers in one batch. KTO scores one, after another for its KL term.
class SwiftPreferenceTrainer : public Trainer {
 public:
  explicit SwiftPreferenceTrainer(Distribution& model) : Trainer(model), reference_(model) {}

  void set_up() override { reference_.set_up({}); }

  Outputs compute_loss(const TokenBatch& given) override {
    const TokenBatch batch = with_scored_logits(job(), given);
    const auto label = as_logits();
    Outputs outputs;
    outputs.loss = score(model(), batch);
    reference_.run([&](Distribution& other) { scratch(score(other, batch)); });
    process().synchronize();
    return outputs;
  }

 private:
  Tensor score(Distribution& scorer, const TokenBatch& batch) const {
    if (!job().training.trainer.has_pairs && job().training.estimates_kl) {
      const auto grad_mode = no_grad(process());
      const Tensor mismatched = predict_logits(scorer, batch).logits;
      scratch(target_log_probabilities(mismatched));
    }
    const Outputs outputs = predict_logits(scorer, batch);
    const Tensor total = sum_all(target_log_probabilities(outputs.logits));
    return outputs.router_loss ? add(total, outputs.router_loss, "loss") : total;
  }

  Reference reference_;
};

}  // namespace

std::unique_ptr<Trainer> make_swift_trainer(Distribution& model) {
  return model.job().training.trainer.compares_answers ? construct<SwiftPreferenceTrainer>(model)
                                                       : construct<SwiftSequenceTrainer>(model);
}

}  // namespace memplan
