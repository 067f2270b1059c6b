#include "estimate/overheads.h"

#include "estimate/fitted.h"
#include "kernels/patching.h"
#include "nn/images.h"
#include "spec/behaviour/trl.h"
#include "spec/measured.h"
#include "spec/mixture.h"
#include "trainers/generation/generate.h"

namespace memplan {
namespace {

constexpr Bytes when(bool cause, Bytes bytes) { return cause ? bytes : 0; }

bool uses_nccl(const Parallelism& parallelism) {
  const bool data_parallel = parallelism.visible_gpus > 1 && parallelism.device_map == DeviceMap::none &&
                             parallelism.launcher == Launcher::none;
  return parallelism.is_distributed() || data_parallel;
}

// Llama 4 gives every token to every expert.
bool routes_tokens(const Architecture& model) { return model.mixture && model.mixture->kind != MixtureKind::llama4; }

Bytes family_forward_kernels(const Architecture& model) {
  const bool linear = model.linear_attention != nullptr;
  return when(model.rotary_width > 0, fitted().rotary_kernels) +
         when(model.mixture != nullptr, fitted().top_k_kernels) + when(linear, fitted().linear_attention_kernels) +
         (routes_tokens(model) ? fitted().routing_forward_kernels : when(linear, fitted().scan_kernels));
}

// The merge indexes by a mask, and positions in sections take running sums. Routing loads the kernels of both.
Bytes image_kernels(const Job& job) {
  const Architecture& model = job.architecture;
  if (!job.images || !model.image_path || routes_tokens(model)) return 0;
  return when(!job.batch.padded, fitted().index_kernels) +
         when(model.image_path->positions_in_sections && !model.linear_attention, fitted().scan_kernels);
}

// ms-swift picks the scored tokens of a lone row by a mask. A preference loss has such kernels anyway.
bool picks_tokens_by_mask(const Job& job) {
  return job.training.keeps_scored_logits && !job.training.trainer.compares_answers &&
         (job.batch.rows == 1 || job.batch.flattened);
}

// Routing loads some of the kernels that put indexed rows' gradients back.
Bytes first_backward_growth(const Job& job) {
  const bool indexes = job.training.chunked_loss || job.training.fused_head || job.architecture.indexes_heads_by_list ||
                       picks_tokens_by_mask(job);
  return fitted().backward_kernels + (indexes
                                          ? fitted().index_backward_kernels
                                          : when(routes_tokens(job.architecture), fitted().routing_backward_kernels));
}

bool uses_ligers_norms(const Job& job) {
  return uses_liger(job.training) && !leaves_out(job.training.kernels, KernelPart::norms);
}

// RMSNorm and TRL's metrics take powers and means, unless Liger replaces them. So does FSDP's clipping.
bool takes_powers(const Job& job) {
  const bool in_forward = job.architecture.norm != NormKind::layer || job.training.trainer.of_trl;
  return (in_forward && !uses_ligers_norms(job)) || uses_fsdp(job);
}

Bytes first_forward_growth(const Job& job) {
  const TrainerTraits& trainer = job.training.trainer;
  const bool compiles = trainer.has_reference && fuses_preference_loss(job);
  return fitted().forward_kernels + family_forward_kernels(job.architecture) + image_kernels(job) +
         when(job.lora.has_value(), fitted().adapters) + when(takes_powers(job), fitted().power_kernels) +
         when(job.batch.padded || job.architecture.indexes_heads_by_list || picks_tokens_by_mask(job),
              fitted().index_kernels) +
         when(runs_fsdp(job, 2) || job.parallelism.splitting.at_load, fitted().dtensor) +
         when(trainer.of_trl, fitted().trl_metric_kernels) +
         when(trainer.compares_answers, fitted().preference_loss_kernels) +
         when(trainer.generates, fitted().generation_kernels) +
         when(job.training.label_smoothing, fitted().label_smoothing_kernels) +
         when(job.training.chunked_loss, fitted().chunked_loss_forward_kernels) + when(compiles, fitted().inductor) -
         when(uses_ligers_norms(job), fitted().kernels_that_liger_replaces) -
         when(trainer.compares_answers && job.training.fused_head, fitted().kernels_that_fused_head_replaces);
}

// With heads of 256, a process that runs it holds more outside the allocator.
bool flex_kernel_is_wide(const Job& job) {
  const bool runs = job.training.attention == Attention::flex || (job.unsloth && job.unsloth->flex_attention);
  return runs && job.architecture.head_dim > 128;
}

// PiSSA's is counted even if the weights are still on the host.
bool takes_svd(const Job& job) {
  return job.optimizer.kind == OptimizerKind::galore || (job.lora && job.lora->init != LoraInit::plain);
}

// Their steps have scalars on the host, so Inductor loads its C++ backend too.
bool compiles_code_for_host(const Optimizer& optimizer) {
  return optimizer.implementation == OptimizerImplementation::batched ||
         (optimizer.implementation == OptimizerImplementation::compiled && optimizer.kind == OptimizerKind::adamw);
}

bool goes_without_bitsandbytes(const Job& job) {
  return peft_imports_bitsandbytes_on_use(job.stack) && !job.lora && !uses_bitsandbytes(job.weights) &&
         job.optimizer.implementation != OptimizerImplementation::bitsandbytes;
}

// While the trainer trains. A server's weights come from the first rank, through a communicator of its own.
Bytes held_by_vllm(const Job& job) {
  const Vllm* vllm = vllm_of(job);
  if (vllm == nullptr) return 0;
  return vllm->colocated ? held_in_training(*vllm) : job.site.nccl.value_or(fitted().nccl);
}

// vLLM was never run beside the trainer: this is how far public logs lie from what is derived of it.
Bytes margin_of_vllm(const Job& job) {
  const Vllm* vllm = colocated_vllm(job);
  return vllm != nullptr ? vllm->needs.doubt + vllm->needs.graphs_doubt : 0;
}

Bytes margin_inside(const Job& job, Bytes least_limit) {
  return streams_in_pool * workspace_left_by_batching(job) +
         least_limit / 100 *
             (fitted().walk_margin_percent + when(uses_side_streams(job), fitted().stream_timing_margin_percent) +
              when(job.architecture.learned.has_value(), fitted().learned_margin_percent) +
              when(job.unsloth.has_value(), fitted().unsloth_margin_percent));
}

}  // namespace

Bytes outside_allocator(const Job& job) {
  const bool has_streams = uses_side_streams(job) || (job.unsloth && job.unsloth->offloads_inputs);
  return job.site.cuda_context.value_or(fitted().cuda_context) + when(has_streams, fitted().side_streams) +
         when(job.weights.quantization == Quantization::bnb8, fitted().int8_kernels) +
         when(takes_svd(job), fitted().cusolver) + when(flex_kernel_is_wide(job), fitted().wide_flex_kernel) +
         when(uses_nccl(job.parallelism), job.site.nccl.value_or(fitted().nccl)) + held_by_vllm(job);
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
  const bool deepspeed = uses_zero(job);
  const Zero& zero = job.parallelism.zero;
  const Bytes loaded_early = job.weights.quantization != Quantization::none
                                 ? fitted().quantizing_kernels
                                 : when(zero.init_partitioned, fitted().zero_init_kernels);
  const Bytes first_step = when(!zero.offload_optimizer, fitted().optimizer_kernels) +
                           when(deepspeed, fitted().deepspeed_step_kernels) +
                           when(compiles_code_for_host(job.optimizer), fitted().inductor);
  return {.at_start = job.site.interpreter.value_or(fitted().interpreter) -
                      when(goes_without_bitsandbytes(job), fitted().bitsandbytes_import) +
                      when(job.training.trainer.of_trl, fitted().trl_imports) +
                      when(job.training.tool.has_large_imports, fitted().tool_imports) +
                      when(deepspeed, fitted().deepspeed_imports) +
                      when(job.unsloth.has_value(), fitted().unsloth_imports),
          .growth = {loaded_early, first_forward_growth(job) - loaded_early, first_backward_growth(job), first_step},
          // FSDP replaces the parameters themselves, so nothing stays behind among them.
          .least_mapped_block = when(!uses_fsdp(job), fitted().least_mapped_block)};
}

Bytes nccl_on_host(const Job& job) { return when(uses_nccl(job.parallelism), fitted().nccl_on_host); }

// Training's workers live through an evaluation or a save. Each loader forks its own, and they are left with the old
// copy of whatever the rank writes afterwards. Evaluation's see it written only if they stay.
Bytes loader_workers(const Job& job, const HostUsage& rank, Phase phase) {
  const DataLoading& loading = job.data_loading;
  if (phase < Phase::generate || loading.workers == 0) return 0;
  const Bytes processes = loading.workers * fitted().loader_worker;
  const Bytes copies = fitted().python_objects + rank.rewritten;
  const bool stay = job.evaluation && loading.persistent;
  return processes + copies + when(stay || (job.evaluation && phase == Phase::evaluate), processes) +
         when(stay, copies);
}

Bytes gpu_margin(const Job& job, Bytes least_limit) {
  return job.hardware.allocator_limit ? margin_inside(job, least_limit) : card_margin(job, least_limit);
}

Bytes card_margin(const Job& job, Bytes least_limit) {
  const bool context_known = job.site.cuda_context || is_measured(job.hardware.card);
  const bool nccl_known = job.site.nccl || !uses_nccl(job.parallelism);
  return margin_inside(job, least_limit) + fitted().context_margin + margin_of_vllm(job) +
         when(!context_known || !nccl_known, fitted().unmeasured_outside_margin);
}

Bytes host_margin(const Job& job, Bytes node_peak) {
  return node_peak / 100 * fitted().host_margin_percent +
         fitted().libraries_margin * job.parallelism.processes_per_node();
}

}  // namespace memplan
