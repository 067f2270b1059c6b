#include "estimate/evidence.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "spec/behaviour/measured.h"

namespace memplan {
namespace {

constexpr auto measured_families = std::to_array<std::string_view>(
    {"llama",       "mistral",     "qwen2",     "qwen3",   "gemma",       "gemma2",      "gemma3",
     "gemma3_text", "phi3",        "olmo2",     "granite", "gpt2",        "opt",         "gpt_neox",
     "falcon",      "mixtral",     "qwen3_moe", "gpt_oss", "deepseek_v2", "deepseek_v3", "qwen3_next",
     "qwen3_5",     "qwen3_5_moe", "gemma4",    "llama4"});

bool is_measured(const AllocatorOptions& options) {
  AllocatorOptions measured;
  measured.expandable_segments = options.expandable_segments;
  return options == measured;
}

// What the job has that no measured run has, as a list in words.
std::string unmeasured_traits(const Job& job) {
  const Training& training = job.training;
  const Parallelism& parallelism = job.parallelism;
  const auto traits = std::to_array<std::pair<bool, std::string_view>>({
      {job.hardware.card.compute_capability != 90 || job.hardware.card.rocm, "this generation of card"},
      {!is_measured_stack(job.stack), "these library versions"},
      {std::ranges::find(measured_families, job.architecture.model_type) == measured_families.end(),
       "this model family"},
      {training.attention != Attention::sdpa && training.attention != Attention::eager, "FlashAttention"},
      {job.weights.prequantized || job.weights.dequantized_from != Quantization::none, "a quantized checkpoint"},
      {job.weights.from_config, "a model with new weights"},
      {job.weights.resizing.has_value(), "resizing the embeddings"},
      {uses_fsdp(job) && parallelism.fsdp.version == 2 && parallelism.fsdp.shard_size == 1, "FSDP2 on one rank"},
      {!training.estimates_kl || !training.adds_chosen_loss, "this variant of the loss"},
      {job.optimizer.paged, "paged optimizers"},
      {training.tool != TrainingTool::none, "what this tool does to the model"},
      {(parallelism.zero.stage == 1 || parallelism.zero.stage == 2) && parallelism.processes > 1 && job.rank != 0,
       "the partitions of ZeRO's ranks after the first"},
      {parallelism.strategy == Strategy::single && parallelism.visible_gpus > 1, "several cards in one process"},
      {!is_measured(job.allocator), "these allocator options"},
  });
  std::string list;
  for (const auto& [applies, name] : traits) {
    if (applies) list.append(list.empty() ? "" : ", ").append(name);
  }
  return list;
}

}  // namespace

Evidence evidence_for(const Job& job) {
  const std::string traits = unmeasured_traits(job);
  if (!traits.empty()) return {false, "Derived from the libraries' source; not measured: " + traits + "."};
  std::string note = "Runs of this kind were measured on Hopper cards with these library versions.";
  if (job.parallelism.processes > 1) note += " One rank ran, with the others simulated, so NCCL's share is estimated.";
  return {true, note};
}

}  // namespace memplan
