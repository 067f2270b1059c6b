#include "train/trainers/trainer.h"

#include "base/errors.h"
#include "train/trainers/sft.h"

namespace memplan {

TokenBatch Trainer::collate(std::int64_t rows) {
  const Batch& settings = job().batch;
  const Shape shape = settings.flattened ? Shape{1, rows * settings.length} : Shape{rows, settings.length};
  const auto field = [&](const char* name) { return empty(process(), shape, DType::int64, Place::card0, name); };
  TokenBatch batch;
  batch.ids = field("input_ids");
  batch.labels = field("labels");
  if (settings.flattened) {
    batch.position_ids = field("position_ids");
  } else {
    batch.attention_mask = field("attention_mask");
    batch.padded = settings.padded;
  }
  return batch;
}

Outputs Trainer::compute_loss(const TokenBatch& batch) {
  const bool use_cache = job().training.use_cache;
  return model_.call(batch,
                     [&](CausalLm& model, const TokenBatch& inputs) { return model.predict(inputs, use_cache); });
}

std::unique_ptr<Trainer> make_trainer(Distribution& model) {
  const Job& job = model.model().process().job();
  const Training& training = job.training;
  if (training.liger) throw Unsupported("use_liger_kernel is not modelled");
  if (training.label_smoothing) throw Unsupported("label_smoothing_factor is not modelled");
  if (training.activation_offloading) throw Unsupported("activation_offloading is not modelled");
  if (job.evaluation) throw Unsupported("eval_strategy: evaluation is not modelled");
  model.place();
  switch (training.trainer) {
    case TrainerKind::transformers: return std::make_unique<Trainer>(model);
    case TrainerKind::sft: return make_sft_trainer(model);
    default: throw Unsupported("trainer: only transformers and sft are modelled");
  }
}

}  // namespace memplan
