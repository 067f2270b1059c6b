#include "trainers/trainer.h"

#include "base/errors.h"
#include "kernels/liger/patch.h"
#include "spec/behaviour/defaults.h"
#include "spec/behaviour/liger.h"
#include "spec/behaviour/trl.h"
#include "torch/node.h"
#include "torch/ops.h"
#include "trainers/activation_offloading.h"
#include "trainers/token_scores.h"
#include "trainers/trl.h"

namespace memplan {
namespace {

// `LabelSmoother`
Tensor smoothed_loss(const Tensor& logits) {
  const Tensor shifted = contiguous(without_last_token(logits));
  const Tensor negated = scale(log_softmax(shifted), "log_probabilities");
  const Tensor of_targets = pick_targets(negated);
  return sum_all(add(of_targets, sum(negated, -1, DType::float32)));
}

std::unique_ptr<Trainer> construct(Distribution& model, TrainerKind kind) {
  if (model.job().training.tool == TrainingTool::llamafactory) return make_llamafactory_trainer(model);
  switch (kind) {
    case TrainerKind::sft: return make_sft_trainer(model);
    case TrainerKind::dpo: return make_dpo_trainer(model);
    case TrainerKind::cpo:
    case TrainerKind::orpo: return make_cpo_trainer(model);
    case TrainerKind::kto: return make_kto_trainer(model);
    case TrainerKind::reward: return make_reward_trainer(model);
    case TrainerKind::transformers: break;
  }
  return std::make_unique<Trainer>(model);
}

}  // namespace

TokenBatch Trainer::collate(std::int64_t rows) {
  const Batch& settings = job().batch;
  const Shape shape = settings.flattened ? Shape{1, rows * settings.length} : Shape{rows, settings.length};
  const auto field = [&](const char* name) { return empty(process(), shape, DType::int64, Place::card0, name); };
  TokenBatch batch;
  batch.layout = {settings.rows, settings.length, settings.flattened, settings.packed, settings.padded};
  batch.ids = field("input_ids");
  batch.labels = field("labels");
  if (settings.flattened) {
    batch.position_ids = field("position_ids");
  } else {
    batch.attention_mask = field("attention_mask");
  }
  return batch;
}

bool Trainer::skips_logits() const {
  if (!job().training.liger || !job().architecture.family.is_patched("liger", KernelPart::linear_cross_entropy))
    return false;
  if (process().training) return true;
  if (job().training.tool != TrainingTool::none) return false;  // it patches the model without telling the trainer
  const bool asked = trainer_asks_liger_to_skip_logits(job().stack) ||
                     (job().training.trainer == TrainerKind::sft && sft_asks_liger_to_skip_logits(job().stack));
  return asked && job().evaluation && !job().evaluation->keeps_logits;
}

bool Trainer::builds_cache() const {
  if (process().training || !models_skip_cache_in_training(job().stack)) return job().training.use_cache;
  return job().architecture.use_cache;
}

Outputs Trainer::compute_loss(const TokenBatch& batch) {
  const bool use_cache = builds_cache();
  if (job().training.label_smoothing) {
    Outputs outputs = predict_logits(model_, batch, use_cache);
    const auto label = as_logits();
    outputs.loss = smoothed_loss(outputs.logits);
    return outputs;
  }
  return model_.call(batch, [&](CausalLm& model, const TokenBatch& inputs) {
    if (job().training.liger) return predict_with_liger(model_, inputs, use_cache, skips_logits());
    return model.predict(inputs, use_cache);
  });
}

Tensor Trainer::training_loss(const TokenBatch& batch) {
  if (!job().training.activation_offloading) return compute_loss(batch).loss;
  const bool calls_head = !job().training.chunked_loss && !skips_logits();
  const Stashing offloading(process(), start_offloading(job(), model_.model(), calls_head));
  offloaded_graph_ = compute_loss(batch).loss;
  return offloaded_graph_;
}

Outputs predict_logits(Distribution& model, const TokenBatch& batch, bool use_cache) {
  TokenBatch inputs = batch;
  inputs.labels = {};
  return model.call(inputs, [&](CausalLm& lm, const TokenBatch& given) { return lm.predict(given, use_cache); });
}

std::unique_ptr<Trainer> make_trainer(Distribution& model) {
  const Job& job = model.job();
  const Training& training = job.training;
  if (training.activation_offloading && !offloads_activations(job.stack, training.trainer)) {
    throw Unsupported("activation_offloading: this trainer does not have it in this version of trl");
  }
  if (training.liger) apply_liger(model.model());
  std::unique_ptr<Trainer> trainer = construct(model, training.trainer);
  trainer->set_up();
  return trainer;
}

}  // namespace memplan
