// What happens in a step: the trainer, precision, attention and checkpointing.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "resolve/resolver.h"
#include "spec/behaviour/adapters.h"
#include "spec/behaviour/deepspeed.h"
#include "spec/behaviour/defaults.h"
#include "spec/behaviour/experts.h"
#include "spec/behaviour/generation.h"
#include "spec/behaviour/options.h"
#include "spec/behaviour/trl.h"
#include "trainers/registry.h"

namespace memplan {
namespace {

constexpr Key reentrant_key = "gradient_checkpointing_kwargs.use_reentrant";

std::optional<DType> mixed_precision(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const std::string_view launched = settings.text("mixed_precision");
  if (launched == "fp8") resolver.refuse("mixed_precision", "fp8 training");
  resolver.conflicts.fp16_and_bf16 = settings.flag("bf16") && settings.flag("fp16");
  if (settings.flag("bf16")) return DType::bfloat16;
  if (settings.flag("fp16")) return DType::float16;
  if (!settings.has("bf16") && resolver.uses_trl() && trl_bf16_by_default(resolver.stack)) {
    if (launched != "bf16") resolver.assume("bf16", true, "TRL's default, unless `fp16` is set");
    return DType::bfloat16;
  }
  if (launched != "no") return launched == "bf16" ? DType::bfloat16 : DType::float16;
  if (!settings.has("bf16") && !settings.has("mixed_precision") && !settings.uses_deepspeed()) {
    resolver.assume("bf16", false, "no mixed precision was asked for");
  }
  return std::nullopt;
}

Attention attention(Resolver& resolver) {
  const Architecture& model = resolver.job.architecture;
  std::string_view name = resolver.settings.text("attn_implementation");
  if (name.empty() && resolver.settings.flag("use_flash_attention_2")) name = "flash_attention_2";
  if (name.empty()) {
    if (resolver.is_left_to_tool("attn_implementation")) return Attention::eager;
    const bool sdpa = sdpa_by_default(resolver.stack, model);
    resolver.assume("attn_implementation", sdpa ? "sdpa" : "eager", "the default for this model and these versions");
    return sdpa ? Attention::sdpa : Attention::eager;
  }
  if (name == "eager") return Attention::eager;
  if (name == "sdpa") {
    // Before transformers took the argument, asking for SDPA can only mean that the script patches it in.
    resolver.conflicts.sdpa_unsupported =
        takes_attn_implementation(resolver.stack) && !family_has_sdpa(resolver.stack, model);
    return resolver.conflicts.sdpa_unsupported ? Attention::eager : Attention::sdpa;
  }
  if (name == "flash_attention_2")
    return flash_attn_is_first_generation(resolver.stack) ? Attention::flash1 : Attention::flash2;
  if (name == "flash_attention_3") return Attention::flash3;
  if (name == "flex_attention") return Attention::flex;
  if (name == "xformers") return Attention::xformers;
  resolver.refuse("attn_implementation", name);
  return Attention::eager;
}

Checkpointing checkpointing(Resolver& resolver) {
  const Job& job = resolver.job;
  if (job.lora && !job.lora->applied_by_script && uses_bitsandbytes(job.weights) &&
      trl_always_checkpoints_kbit(job.stack)) {
    if (!resolver.settings.flag("gradient_checkpointing"))
      resolver.assume("gradient_checkpointing", true, "this TRL turns it on for every quantized model");
    return Checkpointing::reentrant;
  }
  const bool by_trl = resolver.uses_trl() && trl_checkpoints_by_default(resolver.stack);
  if (!resolver.given_or("gradient_checkpointing", by_trl, by_trl ? "TRL's default" : "Trainer's default"))
    return Checkpointing::none;
  if (!takes_use_reentrant(resolver.stack) || trl_forces_reentrant(resolver) ||
      resolver.is_left_to_tool(reentrant_key)) {
    return Checkpointing::reentrant;
  }
  if (job.generation && !resolver.settings.flag("use_vllm") && generation_forgets_checkpointing_options(job.stack) &&
      reentrant_by_default(job.stack)) {
    if (!resolver.settings.given<bool>(reentrant_key).value_or(true))
      resolver.reaches_nothing(resolver.settings.find(reentrant_key),
                               "after generating, this TRL checkpoints by the default");
    return Checkpointing::reentrant;
  }
  const bool by_default =
      reentrant_by_default(resolver.stack) && !(resolver.uses_trl() && trl_non_reentrant_by_default(resolver.stack));
  const bool reentrant = resolver.given_or(reentrant_key, by_default, "the default of these versions");
  return reentrant ? Checkpointing::reentrant : Checkpointing::non_reentrant;
}

void resolve_selective_checkpointing(Resolver& resolver) {
  constexpr Key key = "gradient_checkpointing_kwargs.selective";
  Training& training = resolver.job.training;
  if (!resolver.settings.flag(key)) return;
  if (!training.trainer.has_sft_config || !has_selective_checkpointing(resolver.stack)) {
    resolver.reject(key, "only TRL's SFT takes it, from 1.15; any other trainer hands it to the layers");
  }
  training.selective_checkpointing = training.checkpointing == Checkpointing::non_reentrant;
  resolver.conflicts.selective_needs_non_reentrant = !training.selective_checkpointing;
}

bool hooks_input_gradients(Resolver& resolver) {
  const Job& job = resolver.job;
  if (const auto given = resolver.settings.given<bool>("enable_input_require_grads")) return *given;
  if (job.training.checkpointing != Checkpointing::reentrant || !job.lora) return false;
  const bool prepared = job.weights.prepare_for_kbit && job.weights.quantization != Quantization::none;
  if (prepared && kbit_preparation_hooks_inputs(job.stack)) return true;
  if (checkpointing_makes_inputs_need_gradient(job.stack) || !job.lora->applied_by_script || uses_tool(job.training) ||
      trainer_does(job, &TrainerTraits::makes_inputs_need_gradient)) {
    return false;
  }
  // Leaving that call out on purpose is how its upcasts are avoided, and a script that does so keeps its hook.
  if (!prepared && resolver.settings.has("prepare_model_for_kbit_training") &&
      job.weights.quantization != Quantization::none) {
    resolver.notice("input-gradients-assumed",
                    resolver.where("prepare_model_for_kbit_training") +
                        ": without that call the script must call `enable_input_require_grads` itself, or the first "
                        "backward pass fails; it is taken to");
    return true;
  }
  const auto hides_code = [](const Notice& notice) {
    return is_listed(notice.id, "script-not-read script-unresolved");
  };
  return std::ranges::any_of(resolver.request().notices(), hides_code) &&
         resolver.assume("enable_input_require_grads", true, "the script was not read whole, and crashes without it");
}

bool builds_cache(Resolver& resolver) {
  const Job& job = resolver.job;
  const bool by_trl = job.training.trainer.compares_answers || job.generation ||
                      (resolver.uses_trl() && sft_turns_cache_off(job.stack));
  if (by_trl || models_skip_cache_in_training(job.stack)) return false;
  if (job.architecture.text_family.has(Quirk::skips_cache_in_training, job.stack)) return false;
  // Trainer and scripts turn it off in a wrapper's config, which its language model does not read.
  const bool wrapped = !job.architecture.towers.empty() && !job.weights.skips_towers;
  if (wrapped && !job.architecture.wrapper_passes_use_cache) return job.architecture.use_cache;
  if (const auto given = resolver.settings.given<bool>("use_cache")) return *given;
  if (trainer_turns_cache_off(job.stack) || !job.architecture.use_cache) return false;
  if (job.training.checkpointing == Checkpointing::none)
    resolver.assume("use_cache", true, "the model's config has it on, and this Trainer leaves it so");
  return true;
}

// The job's own variable, or else that of the shell which will start it.
bool is_set_for_job(const Resolver& resolver, Key key) {
  if (const std::optional<bool> given = resolver.settings.given<bool>(key)) return *given;
  const std::optional<std::string> word = resolver.settings.environment().variable(key.name().substr(4));
  return word ? is_listed(lowercase(*word), "1 on yes true") : resolver.settings.flag(key);
}

// transformers falls back on plain PyTorch for a kernel that does not load, so only that can be relied on.
void resolve_hub_kernels(Resolver& resolver) {
  Job& job = resolver.job;
  const Architecture& model = job.architecture;
  const bool has_kernels =
      model.activation != Activation::relu || model.norm != NormKind::layer || model.rotary_width > 0;
  job.training.hub_kernels = has_kernels && is_set_for_job(resolver, "env.USE_HUB_KERNELS") &&
                             resolver.settings.given<bool>("use_kernels").value_or(hub_kernels_by_default(job.stack));
  if (!job.training.hub_kernels) return;
  resolver.assume("hub_kernels", "counted as plain PyTorch", "where they load, activations take somewhat less");
  resolver.conflicts.hub_kernels_offline =
      is_set_for_job(resolver, "env.HF_HUB_OFFLINE") && !resolver.settings.flag("hub_kernels_cached");
}

}  // namespace

std::string_view trainer_meant(const Settings& settings) {
  if (settings.has("trainer")) return settings.text("trainer");
  if (settings.has("teacher_model_name_or_path")) return "distillation";
  const bool generates = settings.has("num_generations") || settings.flag("use_vllm") || settings.has("reward_funcs");
  return generates ? "grpo" : settings.text("trainer");
}

void resolve_trainer(Resolver& resolver) {
  const std::string_view name = trainer_meant(resolver.settings);
  const TrainerTraits* trainer = trainer_named(name);
  if (trainer == nullptr) {
    resolver.refuse("trainer", fmt::format("{}, which trains on generated text,", name));
    trainer = trainer_named("transformers");
  } else if (!trainer->released.contains(resolver.stack.trl)) {
    resolver.refuse("trainer", fmt::format("{} before trl {}", name, to_text(trainer->released.least)));
  }
  if (trainer->generates) resolver.job.generation.emplace();
  if (trainer->generates && !resolver.settings.has("trainer")) {
    resolver.assume("trainer", std::string(name), "its settings are given");
  } else {
    resolver.assume_default("trainer", "no trainer was named");
  }
  Training& training = resolver.job.training;
  training.trainer = *trainer;
  training.tool = resolver.tool.traits;
  if (resolver.tool.adapt_trainer != nullptr) resolver.tool.adapt_trainer(training.trainer);
  training.dropout_disabled =
      (trainer->generates ? resolver.settings.given<bool>("disable_dropout").value_or(false)
                          : trainer->compares_answers && resolver.settings.flag("disable_dropout")) &&
      !trainer_does(resolver.job, &TrainerTraits::keeps_dropout);
}

bool trl_forces_reentrant(const Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const bool zero3 =
      settings.uses_deepspeed() && settings.given<std::int64_t>("deepspeed.zero_optimization.stage") == 3;
  return zero3 && resolver.job.lora &&
         trainer_does(resolver.job, &TrainerTraits::forces_reentrant_for_zero3_adapters) &&
         !trl_trusts_zero3_to_recompute(resolver.stack) && !resolver.is_left_to_tool(reentrant_key);
}

void resolve_training(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  Training& training = resolver.job.training;
  training.autocast = mixed_precision(resolver);
  training.tf32 = settings.flag("tf32");
  training.attention = attention(resolver);
  training.experts = look_up<Experts>(settings.text("experts_implementation"), {{"eager", Experts::eager},
                                                                                {"batched_mm", Experts::batched_mm},
                                                                                {"grouped_mm", Experts::grouped_mm}})
                         .value_or(Experts::library_default);
  if (settings.text("experts_implementation") == "auto" && !takes_auto_experts(resolver.stack)) {
    resolver.reject("experts_implementation", "transformers takes `auto` only from 5.27");
  }
  training.checkpointing = checkpointing(resolver);
  resolve_selective_checkpointing(resolver);
  training.hooks_input_gradients = hooks_input_gradients(resolver);
  training.use_cache = builds_cache(resolver);
  resolve_kernels(resolver);
  resolve_hub_kernels(resolver);
  training.activation_offloading = resolver.uses_trl() && settings.flag("activation_offloading");
  if (!resolver.uses_trl() && settings.flag("activation_offloading")) {
    resolver.reaches_nothing(settings.find("activation_offloading"), "only TRL's trainers have it");
  }
}

}  // namespace memplan
