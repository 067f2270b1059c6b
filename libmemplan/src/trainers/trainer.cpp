#include "trainers/trainer.h"

#include <cmath>

#include "base/errors.h"
#include "kernels/patching.h"
#include "nn/loss.h"
#include "parallel/splitting.h"
#include "spec/behaviour/defaults.h"
#include "spec/behaviour/liger.h"
#include "torch/node.h"
#include "torch/ops.h"
#include "trainers/image_batches.h"
#include "trainers/token_scores.h"
#include "trainers/weighted_losses.h"

namespace memplan {
namespace {

std::int64_t part_of(std::int64_t whole, double share) {
  return std::max<std::int64_t>(std::llround(static_cast<double>(whole) * share), 1);
}

// `LabelSmoother`
Tensor smoothed_loss(const Tensor& logits) {
  const Tensor shifted = contiguous(without_last_token(logits));
  const Tensor negated = negate(log_softmax(shifted), "log_probabilities");
  const Tensor of_targets = pick_targets(negated);
  return sum_all(add(of_targets, sum(negated, -1, DType::float32)));
}

}  // namespace

TokenBatch Trainer::collate(const BatchShape& shape) const {
  const Batch& settings = job().batch;
  const std::int64_t rows = shape.rows * answers_in_a_pass();
  const std::int64_t flat = part_of(rows * shape.length, shape.fill.tokens);
  const Shape tokens = settings.flattened ? Shape{1, round_up(flat, settings.multiple)} : Shape{rows, shape.length};
  const std::int64_t unpadded = shape.length == settings.length ? settings.unpadded_length : shape.length;
  const std::int64_t most_labels = rows * std::max<std::int64_t>(unpadded - settings.unscored, 0);
  const auto field = [&](const char* name) { return empty(process(), tokens, DType::int64, Place::card0, name); };
  TokenBatch batch;
  // The padding of a flattened row counts as one more sequence.
  batch.layout = {.sequences = settings.rows,
                  .length = shape.length,
                  .by_positions = settings.by_positions,
                  .packed = settings.packed || (settings.flattened && tokens.numel() > flat),
                  .padded = shape.padded,
                  .labels = part_of(most_labels, shape.fill.labels)};
  batch.ids = field("input_ids");
  batch.labels = field("labels");
  if (settings.by_positions) {
    batch.position_ids = field("position_ids");
  } else {
    batch.attention_mask = field("attention_mask");
  }
  if (job().images) batch.pixels = pixels_of(process(), job(), rows, Place::card0);
  if (job().parallelism.row_parts() > 1) keep_share_of_rows(job(), batch);
  return batch;
}

const KernelLibrary* Trainer::kernels_for(KernelPart part) const {
  return library_for(job().training.kernels, job().architecture, part);
}

bool Trainer::skips_logits() const {
  const KernelLibrary* library = kernels_for(KernelPart::linear_cross_entropy);
  if (job().training.fused_head || library == nullptr) return false;
  if (process().training || library->fuses_loss_in_evaluation) return true;
  if (uses_tool(job().training) && !job().training.tool.leaves_liger_to_trainer) return false;
  const bool asked =
      trainer_asks_liger_to_skip_logits(job().stack) || trainer_does(job(), &TrainerTraits::asks_liger_to_skip_logits);
  return uses_liger(job().training) && asked && job().evaluation && !job().evaluation->keeps_logits;
}

bool Trainer::builds_cache() const {
  if (process().training || !models_skip_cache_in_training(job().stack)) return job().training.use_cache;
  return job().architecture.use_cache;
}

Outputs Trainer::with_logits_for_metrics(Outputs outputs, const TokenBatch& batch) const {
  if (!process().training && job().evaluation && job().evaluation->keeps_logits) {
    outputs.logits = predict_logits(model_, batch).logits;
  }
  return outputs;
}

Outputs Trainer::compute_loss(const TokenBatch& batch) {
  const bool use_cache = builds_cache();
  const WeightedLoss weighted = job().training.weighted_loss;
  if (job().training.label_smoothing || weighted == WeightedLoss::dft || weighted == WeightedLoss::eaft) {
    Outputs outputs = predict_logits(model_, batch, use_cache);
    const auto label = as_logits();
    outputs.loss = weighted == WeightedLoss::none ? smoothed_loss(outputs.logits)
                                                  : weighted_loss(job().training, outputs.logits, batch);
    return outputs;
  }
  return model_.call(
      batch, [&](CausalLm& model, const TokenBatch& inputs) { return predict_with_loss(model, inputs, use_cache); });
}

Outputs Trainer::predict_with_loss(CausalLm& model, const TokenBatch& batch, bool use_cache) {
  if (skips_logits()) {
    Outputs outputs = model.decode(batch, use_cache);
    outputs.loss = model_.with_head(contiguous(tokens_to_keep(outputs.hidden, batch)),
                                    kernels_for(KernelPart::linear_cross_entropy)->linear_cross_entropy);
    model.add_router_loss(outputs, batch);
    outputs.hidden = {};
    outputs.of_images.clear();
    return outputs;
  }
  const KernelLibrary* library = kernels_for(KernelPart::cross_entropy);
  if (library == nullptr) return model.predict(batch, use_cache);
  TokenBatch unlabelled = batch;
  unlabelled.labels = {};
  Outputs outputs = model.predict(unlabelled, use_cache);
  const auto label = as_logits();
  outputs.loss = library->cross_entropy(to(outputs.logits, DType::float32));
  return outputs;
}

Tensor Trainer::training_loss(const TokenBatch& batch) {
  if (!job().training.activation_offloading) return compute_loss(batch).loss;
  const bool calls_head = !job().training.chunked_loss && !job().training.fused_head && !skips_logits();
  const Stashing offloading(process(), start_offloading(job(), model_.model(), calls_head, offloaded_));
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
  if (training.activation_offloading && !trainer_does(job, &TrainerTraits::offloads_activations)) {
    throw Unsupported("activation_offloading", "this trainer does not have it in this version of trl");
  }
  patch_model(training.kernels, model.model());
  std::unique_ptr<Trainer> trainer = training.trainer.make(model);
  trainer->set_up();
  return trainer;
}

TrainerTraits transformers_trainer() {
  return {
      .name = "transformers",
      .make = construct<Trainer>,
      .no_length_means_no_limit = always,
      .honours_padding_free = always,
      .takes_images = always,
  };
}

}  // namespace memplan
