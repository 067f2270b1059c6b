#include "base/text.h"
#include "resolve/resolver.h"
#include "spec/behaviour/defaults.h"

namespace memplan {
namespace {

std::optional<Optimizer> optimizer_named(std::string_view name) {
  using enum OptimizerKind;
  using enum OptimizerImplementation;
  return look_up<Optimizer>(name, {
                                      {"adamw_torch_fused", {adamw, fused}},
                                      {"adamw_torch", {adamw, foreach}},
                                      {"adamw_hf", {adamw, one_by_one}},
                                      {"adafactor", {adafactor, one_by_one}},
                                      {"sgd", {sgd, foreach}},
                                      {"adagrad", {adagrad, foreach}},
                                      {"rmsprop", {rmsprop, foreach}},
                                      {"adamw_bnb_8bit", {adamw, bitsandbytes, 8}},
                                      {"paged_adamw_8bit", {adamw, bitsandbytes, 8, true}},
                                      {"paged_adamw_32bit", {adamw, bitsandbytes, 32, true}},
                                      {"lion_8bit", {lion, bitsandbytes, 8}},
                                      {"lion_32bit", {lion, bitsandbytes, 32}},
                                      {"paged_lion_8bit", {lion, bitsandbytes, 8, true}},
                                      {"paged_lion_32bit", {lion, bitsandbytes, 32, true}},
                                      {"rmsprop_bnb_8bit", {rmsprop, bitsandbytes, 8}},
                                      {"rmsprop_bnb_32bit", {rmsprop, bitsandbytes, 32}},
                                      {"adamw_torch_8bit", {adamw, compiled, 8}},
                                      {"adamw_torch_4bit", {adamw, compiled, 4}},
                                      {"schedule_free_adamw", {schedule_free_adamw, foreach}},
                                      {"schedule_free_radam", {schedule_free_adamw, foreach}},
                                      {"schedule_free_sgd", {schedule_free_sgd, foreach}},
                                      {"muon", {muon, compiled}},
                                  });
}

void refuse_further_state(Resolver& resolver) {
  for (const std::string& argument : split(resolver.settings.text("optim_args"), ",")) {
    const std::vector<std::string> sides = split(argument, "=");
    if (sides.size() == 2 && (sides[0] == "momentum" || sides[0] == "centered") && !is_off(sides[1])) {
      resolver.refuse("optim_args", "the state that " + quote(sides[0]) + " adds");
    }
  }
}

void refuse_other_blocks(Resolver& resolver) {
  if (resolver.settings.text("optim_args").find("block_size") != std::string_view::npos)
    resolver.refuse("optim_args", "torchao's AdamW with another `block_size`");
}

// The switch that puts one of LLaMA-Factory's optimizers in the place of `optim`; they rank in this order.
std::optional<Key> optimizer_switch(const Settings& settings) {
  for (const Key key : {Key("use_galore"), Key("use_apollo"), Key("use_adam_mini"), Key("use_muon")}) {
    if (settings.flag(key)) return key;
  }
  return std::nullopt;
}

Projection projection_of(const Settings& settings, Key rank, Key targets, Key layerwise) {
  Projection projection{settings.integer(rank), settings.words(targets), settings.flag(layerwise)};
  if (projection.targets == std::vector<std::string>{"all"}) projection.targets.clear();
  return projection;
}

Optimizer switched_optimizer(Resolver& resolver, Key key, std::string_view optim) {
  using enum OptimizerKind;
  const Settings& settings = resolver.settings;
  Optimizer optimizer{.implementation = OptimizerImplementation::one_by_one};
  optimizer.kind = *look_up<OptimizerKind>(
      key.name(), {{"use_galore", galore}, {"use_apollo", apollo}, {"use_adam_mini", adam_mini}, {"use_muon", muon}});
  if (optimizer.kind != galore && optimizer.kind != apollo) return optimizer;
  optimizer.projection = optimizer.kind == galore
                             ? projection_of(settings, "galore_rank", "galore_target", "galore_layerwise")
                             : projection_of(settings, "apollo_rank", "apollo_target", "apollo_layerwise");
  if (optimizer.kind == galore && is_listed(optim, "adamw_bnb_8bit paged_adamw_8bit adafactor")) {
    resolver.refuse(key, "GaLore in 8 bits or with Adafactor");
  } else {
    resolver.conflicts.projection_lacks_optim = optim != "adamw_torch";
  }
  if (resolver.job.lora) resolver.reject(key, "LLaMA-Factory does not take it with LoRA");
  return optimizer;
}

}  // namespace

void review_optimizer(Resolver& resolver) {
  Job& job = resolver.job;
  Optimizer& optimizer = job.optimizer;
  if (is_built_in(optimizer)) return;
  const std::optional<Key> own_switch = optimizer_switch(resolver.settings);
  const Key key = own_switch.value_or(Key("optim"));
  const auto refuse_if = [&](bool holds, std::string_view where) {
    if (holds) resolver.refuse(key, "this optimizer " + std::string(where));
  };
  const bool of_torchao = optimizer.kind == OptimizerKind::adamw;
  refuse_if(uses_zero(job) && !of_torchao, "under DeepSpeed");
  refuse_if(own_switch && uses_fsdp(job) && !job.training.tool.has_own_loop, "under FSDP");
  if (own_switch) {
    if (!optimizer.projection.layerwise) return;
    if (job.parallelism.is_distributed() || job.batch.accumulation > 1)
      resolver.reject(key, "LLaMA-Factory steps layer by layer only in one process, and without accumulation");
    return refuse_if(job.training.autocast == DType::float16 || job.resuming || job.parallelism.visible_gpus > 1,
                     "layer by layer in fp16, on resuming or on several cards");
  }
  refuse_if(of_torchao && runs_fsdp(job, 1) && (job.resuming || (job.saving && !job.saving->model_only)),
            "under FSDP1, unless `save_only_model` keeps its state out of checkpoints,");
  if (optimizer.kind != OptimizerKind::muon) return;
  refuse_if(runs_fsdp(job, 1), "under FSDP1");
  refuse_if(uses_fsdp(job) && (job.parallelism.fsdp.offload || job.parallelism.shards() == 1 ||
                               job.parallelism.shards() != job.parallelism.processes()),
            "with offloading, replicas or a single rank of FSDP2");
  if (!resolver.settings.text("optim_args").empty()) resolver.refuse("optim_args", "Muon with other arguments");
  optimizer.ranks = job.parallelism.processes();
  if (optimizer.ranks > 1) optimizer.implementation = OptimizerImplementation::batched;
}

void resolve_optimizer(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const bool by_deepspeed = settings.uses_deepspeed() && settings.has("deepspeed.optimizer.type");
  std::string_view name = settings.text("optim");
  if (by_deepspeed) {
    const std::string_view type = settings.text("deepspeed.optimizer.type");
    if (!same_ignoring_case(type, "adam") && !same_ignoring_case(type, "adamw")) {
      resolver.refuse("deepspeed.optimizer.type", "DeepSpeed's optimizer " + quote(type));
    }
    name = settings.flag("deepspeed.optimizer.params.torch_adam") ? "adamw_torch" : "adamw_torch_fused";
  } else if (name.empty()) {
    name = resolver.assume("optim", default_optim(resolver.stack), "the default of these versions");
  }
  const std::optional<Key> own_switch = optimizer_switch(settings);
  std::optional<Optimizer> optimizer =
      own_switch ? switched_optimizer(resolver, *own_switch, name) : optimizer_named(name);
  if (!optimizer) return resolver.refuse("optim", "the optimizer " + quote(name));
  if (optimizer->kind == OptimizerKind::sgd || optimizer->kind == OptimizerKind::rmsprop)
    refuse_further_state(resolver);
  if (optimizer->kind == OptimizerKind::adamw && !is_built_in(*optimizer)) refuse_other_blocks(resolver);
  if (name == "muon" && !uses_tool(resolver.job.training) &&
      (resolver.runs_script_of_trl() || is_script(settings.find("optim")->source))) {
    resolver.doubt("not-counted", "optim",
                   "transformers has no `muon`, and stops on that word; the estimate is for Axolotl's");
  }
  resolver.job.optimizer = *optimizer;
  resolver.job.optimizer.clips_gradients = settings.number("max_grad_norm") > 0;
  resolver.job.optimizer.decays_weights = settings.number("weight_decay") > 0;
  resolver.job.parallelism.zero.own_optimizer = by_deepspeed;
  resolver.job.parallelism.zero.own_scheduler = settings.uses_deepspeed() && settings.has("deepspeed.scheduler.type");
}

}  // namespace memplan
