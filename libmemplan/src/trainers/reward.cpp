// RewardTrainer (trl/trainer/reward_trainer.py). Its model's head gives one score a token, in place of logits.
#include <memory>

#include "base/errors.h"
#include "spec/behaviour/trl.h"
#include "torch/ops.h"
#include "trainers/trl.h"

namespace memplan {
namespace {

class RewardTrainer : public Trainer {
 public:
  explicit RewardTrainer(Distribution& model) : Trainer(model) {
    if (job().training.liger) throw Unsupported("use_liger_kernel: Liger on a reward model is not modelled");
  }

  TokenBatch collate(std::int64_t rows) override { return Trainer::collate(joins_answers() ? 2 * rows : rows); }

  Outputs compute_loss(const TokenBatch& batch) override {
    const auto label = as_logits();
    Outputs outputs = predict_logits(model(), batch);
    outputs.logits = select(outputs.logits, 1);  // the last token's
    if (!joins_answers()) outputs.logits = sub(outputs.logits, select(predict_logits(model(), batch).logits, 1));
    outputs.loss = sum_all(outputs.logits);
    process().synchronize();
    return outputs;
  }

 private:
  bool joins_answers() const { return reward_trainer_joins_answers(job().stack); }
};

}  // namespace

std::unique_ptr<Trainer> make_reward_trainer(Distribution& model) { return std::make_unique<RewardTrainer>(model); }

}  // namespace memplan
