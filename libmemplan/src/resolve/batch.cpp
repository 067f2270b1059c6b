// The batch: its rows, how sequences lie in them, and their padding.
#include <fmt/core.h>

#include <algorithm>

#include "resolve/resolver.h"
#include "spec/behaviour/defaults.h"
#include "spec/behaviour/trl.h"

namespace memplan {
namespace {

constexpr std::int64_t multiple_for_cudnn = 128;  // it builds a graph for each new length

void resolve_layout(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  Job& job = resolver.job;
  const bool packs_bins = job.training.trainer.has_sft_config && settings.flag("packing") &&
                          sft_packs_bins(job.stack) && settings.text("packing_strategy") != "wrapped";
  const bool padding_free = settings.flag("padding_free") && trainer_does(job, &TrainerTraits::honours_padding_free);
  // TRL keeps the rows only if every layer has full or sliding attention.
  const bool other_layers = job.architecture.linear_attention || !job.architecture.unrotated_layers.empty();
  job.batch.packs_bins = packs_bins;
  job.batch.by_positions = packs_bins || padding_free;
  job.batch.flattened = padding_free || (packs_bins && (sft_flattens_bins(job.stack) || other_layers));
  job.batch.packed = settings.flag("packing") || job.training.trainer.compares_answers;
}

// A later layer may give the longest row as `max_length`, and leave the trainer's own limit off.
bool lifts_length_limit(const Settings& settings) {
  return std::ranges::any_of(settings.entries(), [](const Entry* entry) {
    return entry->setting == &Key("max_length").setting() && entry->value == Value("unlimited");
  });
}

bool is_padded(Resolver& resolver) {
  const Batch& batch = resolver.job.batch;
  if (batch.by_positions) {
    const char* why = batch.flattened ? "the batch is flattened to one row" : "packed rows have positions and no mask";
    if (!resolver.settings.flag("padded")) return resolver.given_or("padded", false, why);
    resolver.reaches_nothing(resolver.settings.find("padded"), why);
    return false;
  }
  if (resolver.settings.flag("pad_to_max_length") && !resolver.settings.has("padded")) {
    return resolver.assume("padded", true, "`pad_to_max_length` pads the shorter rows");
  }
  if (batch.length > batch.unpadded_length) {
    return resolver.settings.flag("padded") || resolver.assume("padded", true, "`pad_to_multiple_of` pads every row");
  }
  if (resolver.job.training.trainer.compares_answers)
    return resolver.given_or("padded", true, "the answers in a batch differ in length");
  if (resolver.settings.flag("packing")) return resolver.given_or("padded", false, "packed rows are all full");
  if (batch.rows > 1) return resolver.given_or("padded", true, "the rows of a batch differ in length");
  if (batch.multiple > 1) return resolver.given_or("padded", true, "`pad_to_multiple_of` pads a slightly shorter row");
  return resolver.given_or("padded", false, "a batch of one row needs no padding");
}

}  // namespace

std::int64_t padding_multiple(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const Job& job = resolver.job;
  if (const auto given = settings.given<std::int64_t>("pad_to_multiple_of")) return *given;
  const int major = job.hardware.card.compute_capability / 10;
  if (settings.text("pad_to_multiple_of") == "none" || !trainer_does(job, &TrainerTraits::pads_for_cudnn) ||
      job.training.attention != Attention::sdpa || job.hardware.card.rocm || (major != 9 && major != 10)) {
    return 1;
  }
  return resolver.assume("pad_to_multiple_of", multiple_for_cudnn, "TRL's choice for SDPA on this card");
}

void resolve_batch(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  Batch& batch = resolver.job.batch;
  const auto of_deepspeed = [&](Key own, Key deepspeed) {
    const auto value =
        settings.uses_deepspeed() && !settings.has(own) ? settings.given<std::int64_t>(deepspeed) : std::nullopt;
    if (!value && !resolver.is_left_to_tool(own)) resolver.assume_default(own, "Trainer's default");
    return value.value_or(settings.integer(own));
  };
  batch.rows = of_deepspeed("per_device_train_batch_size", "deepspeed.train_micro_batch_size_per_gpu");
  batch.accumulation = of_deepspeed("gradient_accumulation_steps", "deepspeed.gradient_accumulation_steps");
  batch.sync_each_batch = settings.flag("accelerator_config.gradient_accumulation_kwargs.sync_each_batch");
  if (resolver.job.generation) return resolve_generated_rows(resolver);
  resolve_layout(resolver);
  batch.unpadded_length = row_length(resolver);
  if (resolver.job.images) batch.unpadded_length = resolve_images(resolver, batch.unpadded_length);
  batch.unscored = std::max<std::int64_t>(settings.integer("min_prompt_length"), 1);
  if (settings.integer("min_prompt_length") >= batch.unpadded_length) {
    resolver.reject("min_prompt_length", fmt::format("leaves nothing to score in rows of {}", batch.unpadded_length));
  }
  batch.multiple = padding_multiple(resolver);
  resolve_data(resolver);
  batch.length = batch.flattened ? batch.unpadded_length : round_up(batch.unpadded_length, batch.multiple);
  batch.padded = is_padded(resolver);
  batch.alike = batches_are_alike(resolver);
  const Training& training = resolver.job.training;
  const bool asks_sft = training.trainer.has_sft_config && !uses_tool(training);
  resolver.conflicts.padding_free_with_limit = asks_sft && settings.flag("padding_free") && !batch.packed &&
                                               !lifts_length_limit(settings) &&
                                               sft_rejects_limit_on_flat_rows(resolver.stack);
}

}  // namespace memplan
