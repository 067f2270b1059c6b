// What happens in a step: the trainer, the batch, precision, attention, checkpointing and the loss.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "kernels/library.h"
#include "resolve/resolver.h"
#include "spec/behaviour/adapters.h"
#include "spec/behaviour/defaults.h"
#include "spec/behaviour/trl.h"
#include "trainers/registry.h"

namespace memplan {
namespace {

constexpr Key reentrant_key = "gradient_checkpointing_kwargs.use_reentrant";

bool holds(const std::vector<std::string>& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool flattens(const Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const Job& job = resolver.job;
  const bool packs_bins = job.training.trainer.has_sft_config && settings.flag("packing") &&
                          sft_packs_bins(job.stack) && settings.text("packing_strategy") != "wrapped";
  return packs_bins || (settings.flag("padding_free") && trainer_does(job, &TrainerTraits::honours_padding_free));
}

// A later layer may give the longest row as `max_length`, and leave the trainer's own limit off.
bool lifts_length_limit(const Settings& settings) {
  return std::ranges::any_of(settings.entries(), [](const Entry* entry) {
    return entry->setting == &Key("max_length").setting() && entry->value == Value("unlimited");
  });
}

bool is_padded(Resolver& resolver) {
  const Batch& batch = resolver.job.batch;
  if (batch.flattened) {
    if (resolver.settings.flag("padded")) {
      resolver.reaches_nothing(resolver.settings.find("padded"), "the batch is flattened to one row");
      return false;
    }
    return resolver.given_or("padded", false, "the batch is flattened to one row");
  }
  if (resolver.job.training.trainer.compares_answers)
    return resolver.given_or("padded", true, "the answers in a batch differ in length");
  if (resolver.settings.flag("packing")) return resolver.given_or("padded", false, "packed rows are all full");
  if (batch.rows > 1) return resolver.given_or("padded", true, "the rows of a batch differ in length");
  return resolver.given_or("padded", false, "a batch of one row needs no padding");
}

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
  resolver.refuse("attn_implementation", name);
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
  const bool by_default =
      reentrant_by_default(resolver.stack) && !(resolver.uses_trl() && trl_non_reentrant_by_default(resolver.stack));
  const bool reentrant = resolver.given_or(reentrant_key, by_default, "the default of these versions");
  return reentrant ? Checkpointing::reentrant : Checkpointing::non_reentrant;
}

bool builds_cache(Resolver& resolver) {
  const Job& job = resolver.job;
  const bool by_trl = job.training.trainer.compares_answers || (resolver.uses_trl() && sft_turns_cache_off(job.stack));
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

void resolve_kernels(Resolver& resolver) {
  Job& job = resolver.job;
  for (const KernelLibrary& library : kernel_libraries()) {
    const Key key = Key::named(library.setting);
    if (!resolver.settings.flag(key) || resolver.is_left_to_tool(key)) continue;
    const bool replaces_loss = library.covers(job.architecture, KernelPart::linear_cross_entropy) ||
                               library.covers(job.architecture, KernelPart::cross_entropy);
    if (replaces_loss && resolver.uses_trl() && !library.known_to_trl) {
      resolver.refuse(key, fmt::format("this fused loss under the {} trainer", job.training.trainer.name));
    }
    job.training.kernels.push_back(library.name);
  }
}

bool chunks_loss(Resolver& resolver) {
  const Job& job = resolver.job;
  std::vector<std::string> losses = resolver.settings.words("loss_type");
  for (std::string& loss : losses) loss = lowercase(loss);
  const TrainerTraits& trainer = job.training.trainer;
  if (!trainer.refused_loss.empty() && holds(losses, trainer.refused_loss))
    resolver.refuse("loss_type", trainer.refused_loss_in_words);
  if (!job.training.trainer.of_trl && holds(losses, "chunked_nll")) {
    resolver.reaches_nothing(resolver.settings.find("loss_type"), "only the `sft` trainer has that loss");
  }
  if (!job.training.trainer.has_sft_config) return false;
  if (losses.empty()) {
    if (uses_liger(job.training) || !sft_chunks_loss_by_default(job.stack)) return false;
    resolver.assume("loss_type", "chunked_nll", "TRL's default");
  } else if (losses[0] == "nll") {
    return false;
  } else if (losses[0] == "dft") {
    resolver.refuse("loss_type", "the dft loss");
  } else if (losses[0] != "chunked_nll") {
    resolver.reject("loss_type", quote(losses[0]) + " is not one of SFT's losses: nll, chunked_nll");
  }
  Conflicts& conflicts = resolver.conflicts;
  conflicts.chunked_loss_too_new = !sft_has_chunked_loss(job.stack);
  if (conflicts.chunked_loss_too_new) return false;
  conflicts.chunked_loss_with_liger = uses_liger(job.training);
  conflicts.chunked_loss_with_head_adapter =
      !uses_liger(job.training) && job.lora && holds(job.lora->targets, "lm_head");
  return !conflicts.chunked_loss_with_liger && !conflicts.chunked_loss_with_head_adapter;
}

}  // namespace

void resolve_trainer(Resolver& resolver) {
  const std::string_view name = resolver.settings.text("trainer");
  const TrainerTraits* trainer = trainer_named(name);
  if (trainer == nullptr) resolver.refuse("trainer", fmt::format("{}, which trains on generated text,", name));
  resolver.assume_default("trainer", "no trainer was named");
  Training& training = resolver.job.training;
  training.trainer = *trainer;
  training.tool = resolver.tool.traits;
  if (resolver.tool.adapt_trainer != nullptr) resolver.tool.adapt_trainer(training.trainer);
  training.dropout_disabled = trainer->compares_answers && resolver.settings.flag("disable_dropout");
}

void resolve_batch(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  Batch& batch = resolver.job.batch;
  const auto of_deepspeed = [&](Key own, Key deepspeed) {
    const auto value =
        settings.uses_deepspeed() && !settings.has(own) ? settings.given<std::int64_t>(deepspeed) : std::nullopt;
    if (!value) resolver.assume_default(own, "Trainer's default");
    return value.value_or(settings.integer(own));
  };
  batch.rows = of_deepspeed("per_device_train_batch_size", "deepspeed.train_micro_batch_size_per_gpu");
  batch.accumulation = of_deepspeed("gradient_accumulation_steps", "deepspeed.gradient_accumulation_steps");
  batch.length = round_up(row_length(resolver), settings.integer("pad_to_multiple_of"));
  batch.sync_each_batch = settings.flag("accelerator_config.gradient_accumulation_kwargs.sync_each_batch");
  batch.flattened = flattens(resolver);
  batch.packed = settings.flag("packing") || resolver.job.training.trainer.compares_answers;
  batch.padded = is_padded(resolver);
  const Training& training = resolver.job.training;
  const bool asks_sft = training.trainer.has_sft_config && !uses_tool(training);
  resolver.conflicts.padding_free_with_limit = asks_sft && settings.flag("padding_free") && !batch.packed &&
                                               !lifts_length_limit(settings) &&
                                               sft_rejects_limit_on_flat_rows(resolver.stack);
}

bool trl_forces_reentrant(const Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const bool zero3 =
      settings.uses_deepspeed() && settings.given<std::int64_t>("deepspeed.zero_optimization.stage") == 3;
  return zero3 && resolver.job.lora &&
         trainer_does(resolver.job, &TrainerTraits::forces_reentrant_for_zero3_adapters) &&
         !resolver.is_left_to_tool(reentrant_key);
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
  training.checkpointing = checkpointing(resolver);
  training.use_cache = builds_cache(resolver);
  resolve_kernels(resolver);
  training.chunked_loss = chunks_loss(resolver);
  training.label_smoothing = !training.trainer.compares_answers && settings.number("label_smoothing_factor") > 0;
  training.activation_offloading = resolver.uses_trl() && settings.flag("activation_offloading");
  if (!resolver.uses_trl() && settings.flag("activation_offloading")) {
    resolver.reaches_nothing(settings.find("activation_offloading"), "only TRL's trainers have it");
  }

  training.precompute_reference = training.trainer.precomputes_reference && settings.flag("precompute_ref_log_probs");
  if (training.trainer.has_reference && settings.flag("sync_ref_model") &&
      (training.precompute_reference || resolver.job.lora)) {
    resolver.refuse("sync_ref_model", "updating a reference that adapters or precomputing have replaced");
  }
  training.estimates_kl = !holds(settings.words("loss_type"), "apo_zero_unpaired");
  training.adds_chosen_loss = !training.trainer.reads_cpo_alpha || settings.number("cpo_alpha") != 0;
  training.router_loss =
      trainer_does(resolver.job, &TrainerTraits::asks_for_router_loss) && settings.number("router_aux_loss_coef") > 0;
}

}  // namespace memplan
