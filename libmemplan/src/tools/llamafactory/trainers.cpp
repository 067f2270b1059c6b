// LLaMA-Factory's preference and reward trainers (llamafactory/train/), which replace TRL's losses with their own.
#include <memory>
#include <vector>

#include "nn/loss.h"
#include "tools/llamafactory/llamafactory.h"
#include "torch/autograd.h"
#include "torch/ops.h"
#include "trainers/reference.h"
#include "trainers/token_scores.h"
#include "trainers/trainer.h"
#include "trainers/weighted_losses.h"

namespace memplan {
namespace {

struct TaggedScores {
  Tensor logits;
  Tensor log_probability;
};

// A forward pass, and `get_batch_logps`.
TaggedScores score(Distribution& model, const TokenBatch& batch) {
  const Tensor logits = widen_logits(predict_logits(model, batch).logits);
  const Tensor log_probabilities = log_softmax(contiguous(without_last_token(logits)));
  return {logits, sum(pick_targets(log_probabilities), 1)};
}

// DPO, ORPO and SimPO score both answers in one batch. KTO scores one, and another for its KL term.
class PreferenceTrainer : public Trainer {
 public:
  explicit PreferenceTrainer(Distribution& model) : Trainer(model), reference_(model) {}

  void set_up() override {
    if (!has_reference()) return model().place();
    reference_.set_up({});
  }

  Outputs compute_loss(const TokenBatch& batch) override {
    const auto label = as_logits();
    const TaggedScores policy = score_answers(model(), batch);
    if (has_reference()) reference_.run([&](Distribution& other) { score_answers(other, batch); });
    process().synchronize();
    Outputs outputs;
    outputs.loss = sum_all(policy.log_probability);
    return outputs;
  }

 private:
  bool is_kto() const { return !job().training.trainer.has_pairs; }
  bool has_reference() const { return job().training.trainer.has_reference; }

  TaggedScores score_answers(Distribution& scorer, const TokenBatch& batch) const {
    TaggedScores scores = score(scorer, batch);
    if (!is_kto()) return scores;
    const Scoped no_grad(process().grad_enabled, false);
    const TaggedScores mismatched = score(scorer, batch);
    scores.logits = empty_like(scores.logits, "logits");  // picking the rows by their tags copies them
    return scores;
  }

  Reference reference_;
};

// AutoModelForCausalLMWithValueHead keeps the language model's head, and is given labels: it computes logits and a
// loss that nothing reads.
class ValueHeadTrainer : public Trainer {
 public:
  using Trainer::Trainer;

  Outputs compute_loss(const TokenBatch& batch) override {
    return model().call(batch, [&](CausalLm& lm, const TokenBatch& inputs) {
      const Tensor hidden = lm.decode(inputs, false).hidden;
      // `output_hidden_states`. A checkpointed model keeps each layer's input anyway.
      const bool already_kept = process().grad_enabled && job().training.checkpointing != Checkpointing::none;
      std::vector<Tensor> states;
      for (int i = 0; !already_kept && i < job().architecture.layers; ++i) {
        states.push_back(empty_like(hidden, "hidden_states"));
      }
      const auto label = as_logits();
      const Tensor logits = lm.head()(hidden);
      const Tensor unread_loss = causal_lm_loss(lm.architecture(), logits, inputs.labels);
      Outputs outputs;
      outputs.loss = sum_all(sum(to(hidden, DType::float32), -1));
      scratch(widen_logits(logits));
      return outputs;
    });
  }
};

// ASFT. The model is given the labels, and computes a loss that nothing reads.
class AnchoredTrainer : public Trainer {
 public:
  explicit AnchoredTrainer(Distribution& model) : Trainer(model), reference_(model) {}

  void set_up() override { reference_.set_up({}); }

  Outputs compute_loss(const TokenBatch& batch) override {
    Outputs anchor;
    reference_.run([&](Distribution& other) { anchor = predict_logits(other, batch, true); });
    const Outputs outputs = Trainer::compute_loss(batch);
    const auto label = as_logits();
    return {.loss = anchored_loss(outputs.logits, anchor.logits, batch)};
  }

 private:
  Reference reference_;
};

}  // namespace

std::unique_ptr<Trainer> make_llamafactory_trainer(Distribution& model) {
  const TrainerTraits& trainer = model.job().training.trainer;
  if (model.job().training.weighted_loss == WeightedLoss::asft) return construct<AnchoredTrainer>(model);
  if (trainer.trains_reward) return construct<ValueHeadTrainer>(model);
  return trainer.compares_answers ? construct<PreferenceTrainer>(model) : construct<Trainer>(model);
}

}  // namespace memplan
