#include "trainers/unsloth.h"

#include "kernels/unsloth/loss.h"

namespace memplan {
namespace {

class UnslothTrainer : public Trainer {
 public:
  using Trainer::Trainer;

  Outputs compute_loss(const TokenBatch& batch) override {
    return model().call(batch, [&](CausalLm& lm, const TokenBatch& inputs) {
      Outputs outputs = lm.decode(inputs, false);
      const auto label = as_logits();
      const Tensor& weight = lm.head().weight().value;
      const Unsloth unsloth = job().unsloth.value_or(Unsloth{});
      if (unsloth.makes_logits) {
        outputs.logits = lm.head()(outputs.hidden);
        outputs.loss = unsloth_cross_entropy(outputs.logits);
        // To train all weights, SFT leaves autocast to the model, and so accelerate widens no output.
        if (!job().lora && job().training.trainer.has_sft_config) outputs.logits = {};
      } else if (!unsloth.handwritten && inputs.layout.by_positions) {  // the sequences' lengths reach it as an option
        outputs.loss = unsloth_compiled_loss(outputs.hidden, weight);
      } else {
        outputs.loss = unsloth_linear_loss(outputs.hidden, weight, inputs.layout.labels);
      }
      outputs.hidden = {};
      return outputs;
    });
  }
};

}  // namespace

std::unique_ptr<Trainer> make_unsloth_trainer(Distribution& model) { return construct<UnslothTrainer>(model); }

}  // namespace memplan
