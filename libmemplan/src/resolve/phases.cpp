// What the run does besides its steps: it evaluates, saves and resumes.
#include "resolve/resolver.h"
#include "spec/behaviour/defaults.h"

namespace memplan {
namespace {

void resolve_evaluation(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const bool implied = !settings.has("eval_strategy") && settings.flag("compute_metrics");
  if (settings.text("eval_strategy") == "no" && !settings.flag("do_eval") && !settings.flag("eval_on_start") &&
      !implied)
    return;
  Evaluation& evaluation = resolver.job.evaluation.emplace();
  evaluation.rows = settings.integer("per_device_eval_batch_size");
  resolver.assume_default("per_device_eval_batch_size", "Trainer's default, whatever the training batch is");
  // A training batch of one row needs no padding, but a larger one here does.
  const Batch& batch = resolver.job.batch;
  const bool all_full = settings.has("padded") || settings.flag("packing") || batch.by_positions;
  evaluation.padded = batch.padded || (!all_full && evaluation.rows > 1);
  resolve_evaluation_rows(resolver, evaluation);
  evaluation.keeps_logits = settings.flag("compute_metrics") && !settings.flag("prediction_loss_only");
  evaluation.accumulation_steps = settings.integer("eval_accumulation_steps");
  if (evaluation.keeps_logits) resolver.assume_default("eval_rows", "the size of the evaluation set was not given");
  if (evaluation.keeps_logits || settings.has("eval_rows")) evaluation.dataset_rows = settings.integer("eval_rows");
}

}  // namespace

void resolve_evaluation_and_saving(Resolver& resolver) {
  resolve_evaluation(resolver);
  const Settings& settings = resolver.settings;
  const Parallelism& parallelism = resolver.job.parallelism;
  const bool fsdp = parallelism.fsdp.enabled;
  const bool sharded = fsdp || parallelism.zero.enabled;
  const bool model_only = settings.flag("save_only_model");
  const bool checkpoints = settings.text("save_strategy") != "no";
  const bool ends_whole = settings.text("fsdp_config.final_state_dict_type") == "FULL_STATE_DICT";
  const bool by_tool = uses_tool(resolver.job.training) && resolver.tool.saves_finished_model;
  if (checkpoints || by_tool || resolver.runs_script_of_trl())
    resolver.job.saving =
        Saving{model_only || !checkpoints, ends_whole, checkpoints && settings.flag("load_best_model_at_end")};
  if (!is_off(settings.value("resume_from_checkpoint"))) resolver.job.resuming = Resuming{!model_only};
  resolver.assume_default("save_strategy", "Trainer's default");
  resolver.conflicts.save_only_model_with_best_model = sharded && model_only &&
                                                       settings.flag("load_best_model_at_end") &&
                                                       rejects_save_only_model_with_best_model(resolver.stack);
  resolver.conflicts.save_only_model_with_sharded_state = fsdp && model_only &&
                                                          parallelism.fsdp.state_dict_type == StateDictType::sharded &&
                                                          rejects_save_only_model_with_sharded_state(resolver.stack);
}

}  // namespace memplan
