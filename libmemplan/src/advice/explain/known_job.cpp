#include "advice/explain/known_job.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "advice/checks/fixes.h"
#include "base/errors.h"
#include "job/behaviour/attention.h"
#include "job/behaviour/defaults.h"
#include "job/behaviour/options.h"
#include "memory/caching_allocator.h"
#include "memory/replay.h"

namespace memplan {
namespace {

bool rounds_to(Bytes bytes, PrintedSize printed) { return std::abs(bytes - printed.bytes) <= printed.rounding; }

// "layers.3.mlp.silu" and "layers.17.mlp.silu" are the same tensor of the model's code.
std::string without_digits(std::string name) {
  std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return name;
}

// Those that train the same model come first.
std::vector<Remedy> candidates(const Job& job) {
  const Training& training = job.training;
  const Parallelism& parallelism = job.parallelism;
  const Card& card = job.hardware.card;
  std::vector<Remedy> list;
  const auto offer = [&list](bool applies, const char* what, Fix changes) {
    if (applies) list.push_back({what, std::move(changes)});
  };
  offer(training.attention == Attention::sdpa && sdpa_efficient_scratch_is_quadratic(job.stack), "torch 2.4 or later",
        with_version("torch", "2.4.1"));
  offer(training.attention == Attention::eager && takes_attn_implementation(job.stack), "SDPA",
        {{"attn_implementation", "sdpa"}});
  offer(training.attention <= Attention::sdpa && card.compute_capability >= 80 && takes_attn_implementation(job.stack),
        "FlashAttention 2", {{"attn_implementation", "flash_attention_2"}});
  offer(job.batch.rows > 1, "one row at a time, with more accumulation",
        {{"per_device_train_batch_size", 1}, {"gradient_accumulation_steps", job.batch.rows * job.batch.accumulation}});
  offer(training.checkpointing == Checkpointing::none, "gradient checkpointing", {{"gradient_checkpointing", true}});
  offer(training.trainer == TrainerKind::sft && sft_has_chunked_loss(job.stack) && !training.chunked_loss,
        "the chunked loss", {{"loss_type", "chunked_nll"}});
  offer(!training.liger && !training.chunked_loss && has_liger_option(job.stack), "Liger's fused loss",
        {{"use_liger_kernel", true}});
  offer(job.evaluation && job.evaluation->rows > 1, "a smaller evaluation batch", {{"per_device_eval_batch_size", 1}});
  offer(job.optimizer.kind == OptimizerKind::adamw && job.optimizer.implementation == OptimizerImplementation::foreach,
        "the fused AdamW", {{"optim", "adamw_torch_fused"}});
  offer(parallelism.strategy == Strategy::fsdp && !parallelism.fsdp.offload, "CPU offload",
        in_fsdp_config("offload_params", true));
  offer(parallelism.strategy == Strategy::deepspeed && !parallelism.zero.offload_optimizer, "the optimizer on the CPU",
        {{"deepspeed.zero_optimization.offload_optimizer.device", "cpu"}});
  offer(job.weights.dtype == DType::float32, "16-bit weights",
        {{"dtype", training.autocast == DType::float16 ? "float16" : "bfloat16"}});
  offer(job.batch.length > 1, "half the length", {{"max_length", job.batch.length / 2}});
  offer(!job.lora && job.optimizer.state_bits == 32, "an 8-bit optimizer", {{"optim", "adamw_bnb_8bit"}});
  offer(!job.lora, "LoRA", {{"use_peft", true}});
  offer(job.lora && job.weights.quantization == Quantization::none, "4-bit weights", {{"load_in_4bit", true}});
  return list;
}

bool adds_crash(const Estimate& changed, const Estimate& original) {
  return std::ranges::any_of(changed.findings, [&](const Finding& finding) {
    return finding.severity == Severity::error && finding.id != "gpu-oom" &&
           std::ranges::find(original.findings, finding.id, &Finding::id) == original.findings.end();
  });
}

}  // namespace

KnownJob::KnownJob(const Request& request, const Catalog& catalog) : request_(request), catalog_(catalog) {
  ResolvedJob resolved = resolve(request, catalog);
  walks_ = walk_ranks(resolved.job);
  estimate_ = assess(std::move(resolved), walks_);
}

std::optional<Sighting> KnownJob::find(const OomMessage& message) const {
  if (!message.tried) return {};
  const CachingAllocator allocator(job().allocator);
  // A paste that stops early is taken to be about a full card.
  const Bytes held = message.allocated.value_or(std::min(
      estimate_.gpu.peak_allocated, job().hardware.gpu_memory.value_or(unlimited) - estimate_.outside_allocator));
  std::optional<Sighting> best;
  for (const RankWalk& rank : walks_) {
    const Recording& recording = rank.walk.recording;
    for (int device = 0; device < recording.cards; ++device) {
      trace_card(recording, device, job().allocator, [&](const TraceEntry& entry) {
        if (entry.action != TraceAction::alloc || !entry.allocation) return;
        if (!rounds_to(message.is_segment_size ? allocator.tried_to_allocate(entry.bytes) : entry.bytes,
                       *message.tried))
          return;
        const Bytes before = entry.allocated - entry.block_size;
        if (best && std::abs(best->allocated_before - held) <= std::abs(before - held)) return;
        best = {describe(recording, *entry.allocation), entry.phase, before};
      });
    }
  }
  return best;
}

Bytes KnownJob::largest_like(const TensorInfo& tensor) const {
  const std::string name = without_digits(tensor.name);
  Bytes largest = 0;
  for (const RankWalk& rank : walks_) {
    const Recording& recording = rank.walk.recording;
    for (AllocationId id = 0; id < recording.allocations.size(); ++id) {
      const Allocation& allocation = recording.allocations[id];
      if (allocation.bytes > largest && is_card(allocation.place) && allocation.category == tensor.category &&
          without_digits(describe(recording, id).name) == name) {
        largest = allocation.bytes;
      }
    }
  }
  return largest;
}

std::vector<Remedy> KnownJob::remedies(const std::optional<Sighting>& sighting) const {
  const Bytes size = sighting ? largest_like(sighting->tensor) : 0;
  std::vector<Remedy> found;
  for (Remedy& remedy : candidates(job())) {
    try {
      Request request = request_;
      request.add_settings(remedy.changes, "remedy");
      const KnownJob changed(request, catalog_);
      const bool helps = changed.required() < required() - required() / 50;
      if (!helps || adds_crash(changed.estimate_, estimate_)) continue;
      remedy.shrinks_tensor = sighting && changed.largest_like(sighting->tensor) < size;
      remedy.required = changed.required();
      remedy.verdict = changed.estimate_.verdict;
      found.push_back(std::move(remedy));
    } catch (const InputError&) {
      continue;  // this job does not allow the change
    }
  }
  return found;
}

}  // namespace memplan
