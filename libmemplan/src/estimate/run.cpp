#include "estimate/run.h"
#include "nn/towers.h"

#include <algorithm>
#include <optional>

#include "parallel/distribution.h"
#include "parallel/from_pretrained.h"
#include "spec/behaviour/distribution.h"
#include "trainers/evaluation.h"
#include "trainers/trainer.h"
#include "weights/preparation.h"

namespace memplan {
namespace {

// The first step makes the optimizer's state, the second is the first to start with it, and the third shows what the
// second's leftovers do to the allocator. So too for an accumulation: a first batch, a middle one, and the last.
constexpr std::int64_t most_batches = 3;

std::int64_t count_values(CausalLm& model, bool only_trained) {
  std::int64_t count = 0;
  for (const Parameter* parameter : model.parameters()) {
    if (!only_trained || parameter->trained) count += parameter->shape.numel();
  }
  return count;
}

// Trainer fetches all the batches of a step onto the card before it runs the first.
struct StepBatches {
  std::vector<TokenBatch> walked;
  Tensor others;
};

StepBatches fetch_batches(Process& process, Trainer& trainer, const Distribution& model) {
  const Batch& settings = model.job().batch;
  StepBatches batches;
  for (std::int64_t i = 0; i < std::min(settings.accumulation, most_batches); ++i) {
    batches.walked.push_back(trainer.collate(settings.rows * model.batch_multiple()));
  }
  const std::int64_t fields = 3 * (settings.accumulation - std::ssize(batches.walked));
  batches.others = empty(process, {fields, batches.walked[0].ids.numel()}, DType::int64, Place::card0, "batches");
  return batches;
}

void take_step(Process& process, Trainer& trainer, Distribution& model, int step) {
  const bool syncs_each_batch = model.job().batch.sync_each_batch && honours_sync_each_batch(process.stack());
  process.begin(Phase::forward);
  const StepBatches batches = fetch_batches(process, trainer, model);
  for (const TokenBatch& batch : batches.walked) {
    if (process.phase() != Phase::forward) process.begin(Phase::forward);
    process.begin_batch(step);
    model.syncs_gradients = &batch == &batches.walked.back() || syncs_each_batch;
    Tensor loss = trainer.training_loss(batch);
    if (empties_cache_before_backward(process.stack())) process.empty_cache();
    process.begin(Phase::backward);
    model.backward(loss);
    loss = {};
    process.reach(Milestone::first_backward);
    process.synchronize();  // Trainer checks the loss for NaN
  }
  process.begin(Phase::optimizer);
  process.reach(Milestone::first_optimizer_step);
  model.step();
  process.synchronize();  // the next batch's copy to the card waits for it
}

// A step that leaves nothing behind and frees nothing older is followed by one just like it.
bool repeat_step(Recording& recording, const Stretch& step) {
  if (!is_self_contained(recording, step) || !append_stretch(recording, recording, step)) return false;
  for (std::size_t index = step.end.events; index < recording.events.size(); ++index) {
    if (recording.events[index].kind == EventKind::batch_begins) ++recording.events[index].operand;
  }
  return true;
}

void train(Process& process, Trainer& trainer, Distribution& model, const WalkOptions& options) {
  take_step(process, trainer, model, 0);
  const Position second = end_of(process.recording());
  take_step(process, trainer, model, 1);
  if (options.third_step == ThirdStep::left_out) return;
  const Stretch step{second, end_of(process.recording())};
  if (options.third_step == ThirdStep::copied_if_alike && repeat_step(process.recording(), step)) return;
  take_step(process, trainer, model, 2);
}

}  // namespace

Walk walk_run(const Job& job, int rank, const WalkOptions& options) {
  Process process(runtime_of(job), rank, rank % job.parallelism.processes_per_node());
  process.expect_allocations((job.lora ? 1500 : 600) * static_cast<std::size_t>(job.architecture.layers + 1));
  Walk walk;
  process.begin(Phase::load);
  const std::unique_ptr<CausalLm> model = from_pretrained(job, process);
  walk.parameters.total = count_values(*model, false) + count_skipped_values(model->spec());
  prepare_for_training(job, *model);
  walk.parameters.trainable = count_values(*model, true);
  const std::unique_ptr<Distribution> distributed = distribute(job, *model);
  const std::unique_ptr<Trainer> trainer = make_trainer(*distributed);

  process.begin(Phase::prepare);
  distributed->construct_optimizer();
  distributed->prepare();
  walk.training.begin = end_of(process.recording());
  const Walk* other = distributed->ranks_step_alike() ? options.other_rank : nullptr;
  if (other == nullptr || !append_stretch(process.recording(), other->recording, other->training)) {
    train(process, *trainer, *distributed, options);
    if (std::optional<Evaluation> evaluation = job.evaluation) {
      evaluation->rows *= distributed->batch_multiple();
      evaluate(job, process, *trainer, *evaluation);
    }
    if (job.saving) {  // within the stretch, since a rank that copies the steps has no gradients of its own to drop
      process.begin(Phase::save);
      distributed->drop_stale_gradients();
    }
  }
  walk.training.end = end_of(process.recording());
  if (job.saving) {
    process.begin(Phase::save);
    distributed->save(*job.saving);
  }
  walk.recording = process.take_recording();
  walk.faults = process.take_faults();
  return walk;
}

}  // namespace memplan
