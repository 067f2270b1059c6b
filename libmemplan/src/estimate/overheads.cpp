// Each constant is the difference between measured runs that differ in that one cause, on an H200 with torch 2.11.
#include "estimate/overheads.h"

#include "families/gpt.h"
#include "spec/behaviour/trl.h"
#include "spec/mixture.h"

namespace memplan {
namespace {

// On the card.
constexpr Bytes cuda_context = 758 * MiB;
constexpr Bytes side_streams = 70 * MiB;  // PyTorch makes its whole pool at the first request
constexpr Bytes int8_kernels = 64 * MiB;
constexpr Bytes nccl = 563 * MiB;  // a communicator of one rank; larger ones are not measured

// On the host. CUDA loads a kernel's module at its first launch, so most of it comes with the first step.
constexpr Bytes interpreter = 574 * MiB;  // with torch, transformers and peft imported
constexpr Bytes trl_imports = 10 * MiB;
constexpr Bytes quantizing_kernels = 50 * MiB;  // loaded early: any other job loads them in its first forward
constexpr Bytes forward_kernels = 311 * MiB;
constexpr Bytes power_kernels = 70 * MiB;
constexpr Bytes rotary_kernels = 65 * MiB;
constexpr Bytes backward_kernels = 35 * MiB;
constexpr Bytes optimizer_kernels = 105 * MiB;
constexpr Bytes adapters = 30 * MiB;
constexpr Bytes index_kernels = 48 * MiB;  // a padding mask is read by index
constexpr Bytes dtensor = 30 * MiB;
constexpr Bytes trl_metric_kernels = 20 * MiB;
constexpr Bytes preference_loss_kernels = 140 * MiB;
constexpr Bytes label_smoothing_kernels = 80 * MiB;
constexpr Bytes chunked_loss_forward_kernels = 75 * MiB;
constexpr Bytes index_backward_kernels = 105 * MiB;
constexpr Bytes top_k_kernels = 48 * MiB;
constexpr Bytes routing_forward_kernels = 140 * MiB;  // sorting, counting and gathering the experts' tokens
constexpr Bytes routing_backward_kernels = 50 * MiB;
constexpr Bytes linear_attention_kernels = 105 * MiB;  // convolution and the triangular solver
constexpr Bytes scan_kernels = 70 * MiB;               // linear attention's, and among those of routing
constexpr Bytes deepspeed_imports = 10 * MiB;
constexpr Bytes deepspeed_step_kernels = 120 * MiB;
constexpr Bytes zero_init_kernels = 200 * MiB;  // loaded early, to fill the new weights on the card
constexpr Bytes inductor = 280 * MiB;           // torch.compile, in Liger's preference loss
constexpr Bytes kernels_that_liger_replaces = 50 * MiB;

// The margins cover the worst errors of first tries: docs/accuracy.md has them.
constexpr Bytes walk_margin_percent = 1;
constexpr Bytes stream_timing_margin_percent = 1;
constexpr Bytes context_margin = 64 * MiB;
constexpr Bytes unmeasured_outside_margin = 256 * MiB;  // NCCL among several ranks, or another generation's context
constexpr Bytes host_margin_percent = 4;
constexpr Bytes libraries_margin = 320 * MiB;  // for each process

constexpr Bytes when(bool cause, Bytes bytes) { return cause ? bytes : 0; }

bool shards(const Parallelism& parallelism) {
  return parallelism.strategy == Strategy::fsdp || parallelism.strategy == Strategy::deepspeed;
}

bool uses_nccl(const Parallelism& parallelism) {
  const bool data_parallel = parallelism.visible_gpus > 1 && parallelism.device_map == DeviceMap::none &&
                             parallelism.launcher == Launcher::none;
  return parallelism.strategy != Strategy::single || data_parallel;
}

// Llama 4 gives every token to every expert.
bool routes_tokens(const Architecture& model) { return model.mixture && model.mixture->kind != MixtureKind::llama4; }

// Falcon picks its key and value heads so.
bool indexes_by_list(const Architecture& model) {
  const auto* falcon = dynamic_cast<const FalconDetails*>(model.details.get());
  return falcon != nullptr && (falcon->grouped || falcon->multi_query);
}

Bytes family_forward_kernels(const Architecture& model) {
  const bool linear = model.linear_attention != nullptr;
  return when(model.rotary_width > 0, rotary_kernels) + when(model.mixture != nullptr, top_k_kernels) +
         when(linear, linear_attention_kernels) +
         (routes_tokens(model) ? routing_forward_kernels : when(linear, scan_kernels));
}

// Routing loads some of the kernels that put indexed rows' gradients back.
Bytes first_backward_growth(const Job& job) {
  const bool indexes = job.training.chunked_loss || indexes_by_list(job.architecture);
  return backward_kernels +
         (indexes ? index_backward_kernels : when(routes_tokens(job.architecture), routing_backward_kernels));
}

// RMSNorm and TRL's metrics take powers and means, unless Liger replaces them. So does FSDP's clipping.
bool takes_powers(const Job& job) {
  const bool in_forward = job.architecture.norm != NormKind::layer || job.training.trainer != TrainerKind::transformers;
  return (in_forward && !job.training.liger) || job.parallelism.strategy == Strategy::fsdp;
}

Bytes first_forward_growth(const Job& job) {
  const TrainerKind trainer = job.training.trainer;
  const bool trl = trainer != TrainerKind::transformers;
  const bool preference = trl && trainer != TrainerKind::sft;
  const bool fsdp2 = job.parallelism.strategy == Strategy::fsdp && job.parallelism.fsdp.version == 2;
  const bool compiles = trainer == TrainerKind::dpo && fuses_preference_loss(job);
  return forward_kernels + family_forward_kernels(job.architecture) + when(job.lora.has_value(), adapters) +
         when(takes_powers(job), power_kernels) +
         when(job.batch.padded || indexes_by_list(job.architecture), index_kernels) + when(fsdp2, dtensor) +
         when(trl, trl_metric_kernels) + when(preference, preference_loss_kernels) +
         when(job.training.label_smoothing, label_smoothing_kernels) +
         when(job.training.chunked_loss, chunked_loss_forward_kernels) + when(compiles, inductor) -
         when(job.training.liger, kernels_that_liger_replaces);
}

}  // namespace

Bytes outside_allocator(const Job& job) {
  return job.site.cuda_context.value_or(cuda_context) +
         when(shards(job.parallelism) || job.training.activation_offloading, side_streams) +
         when(job.weights.quantization == Quantization::bnb8, int8_kernels) +
         when(uses_nccl(job.parallelism), job.site.nccl.value_or(nccl));
}

ResolvedJob with_limit_within_card(ResolvedJob resolved) {
  Hardware& hardware = resolved.job.hardware;
  if (hardware.allocator_limit && hardware.gpu_memory &&
      *hardware.allocator_limit > *hardware.gpu_memory - outside_allocator(resolved.job)) {
    hardware.allocator_limit.reset();
    resolved.notices.push_back(
        {"setting-reaches-nothing", "allocator_limit: reaches nothing, since the card leaves the allocator less"});
  }
  return resolved;
}

HostOverhead host_overhead(const Job& job) {
  const bool deepspeed = job.parallelism.strategy == Strategy::deepspeed;
  const Zero& zero = job.parallelism.zero;
  const Bytes loaded_early = job.weights.quantization != Quantization::none
                                 ? quantizing_kernels
                                 : when(zero.init_partitioned, zero_init_kernels);
  const Bytes first_step = when(!zero.offload_optimizer, optimizer_kernels) + when(deepspeed, deepspeed_step_kernels);
  return {.at_start = job.site.interpreter.value_or(interpreter) +
                      when(job.training.trainer != TrainerKind::transformers, trl_imports) +
                      when(deepspeed, deepspeed_imports),
          .growth = {loaded_early, first_forward_growth(job) - loaded_early, first_backward_growth(job), first_step}};
}

Bytes gpu_margin(const Job& job, Bytes least_limit) {
  const Card& card = job.hardware.card;
  const bool context_known = job.site.cuda_context || (card.compute_capability == 90 && !card.rocm);
  const bool nccl_known = job.site.nccl || !uses_nccl(job.parallelism);
  const bool has_streams = shards(job.parallelism) || job.training.activation_offloading;
  const Bytes inside = least_limit / 100 * (walk_margin_percent + when(has_streams, stream_timing_margin_percent));
  if (job.hardware.allocator_limit) return inside;
  return inside + context_margin + when(!context_known || !nccl_known, unmeasured_outside_margin);
}

Bytes host_margin(const Job& job, Bytes node_peak) {
  return node_peak / 100 * host_margin_percent + libraries_margin * job.parallelism.processes_per_node();
}

}  // namespace memplan
