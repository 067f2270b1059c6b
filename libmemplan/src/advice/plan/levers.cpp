#include "advice/plan/levers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "job/behaviour/options.h"

namespace memplan {
namespace {

using Object = Value::Object;
using Offer = std::optional<Change>;

Offer offer_if(bool applies, Object settings, const char* cost) {
  return applies ? Offer({std::move(settings), cost}) : std::nullopt;
}

Object in_fsdp(Object settings) { return {{"fsdp_config", std::move(settings)}}; }
Object in_zero(Object settings) { return {{"deepspeed", Object{{"zero_optimization", std::move(settings)}}}}; }
bool uses_fsdp(const Job& job) { return job.parallelism.strategy == Strategy::fsdp; }
bool uses_zero(const Job& job) { return job.parallelism.strategy == Strategy::deepspeed; }
bool is_quantized(const Job& job) { return job.weights.quantization != Quantization::none; }

bool is_given(const ResolvedJob& resolved, const char* key) {
  return std::ranges::count(resolved.given, key, &Provenance::key) > 0;
}

Value size_value(Bytes bytes) { return bytes % GiB == 0 ? Value(fmt::format("{}GiB", bytes / GiB)) : Value(bytes); }

DType half_dtype(const Job& job) {
  if (is_half(job.weights.dtype)) return job.weights.dtype;
  return job.training.autocast.value_or(job.hardware.card.compute_capability >= 80 ? DType::bfloat16 : DType::float16);
}

// ---- Hardware

Offer more_cards(const Pull& pull) {
  const Job& job = pull.job;
  if (job.parallelism.visible_gpus > 1) return std::nullopt;
  const int per_node = job.hardware.node.empty() ? std::max(job.parallelism.processes_per_node(), 8)
                                                 : pull.catalog.node(job.hardware.node).gpus;
  return with_processes(pull.resolved, job.parallelism.processes << pull.level, per_node);
}

// For each larger size, the oldest card that can do all that this one can.
Offer larger_card(const Pull& pull) {
  const Hardware& hardware = pull.job.hardware;
  if (hardware.allocator_limit || !hardware.gpu_memory) return std::nullopt;
  std::vector<const CardProfile*> cards;
  for (const CardProfile& profile : pull.catalog.cards()) {
    const int least_capability = hardware.card.name.empty() ? 80 : hardware.card.compute_capability;
    const bool capable = profile.card.compute_capability >= std::min(least_capability, 80) && !profile.card.rocm;
    if (capable && profile.memory > *hardware.gpu_memory + 4 * GiB) cards.push_back(&profile);
  }
  const auto order = [](const CardProfile* card) {
    return std::pair(card->memory / (8 * GiB), card->card.compute_capability);
  };
  std::ranges::stable_sort(cards, {}, order);
  const auto repeats = std::ranges::unique(cards, {}, [&](const CardProfile* card) { return order(card).first; });
  cards.erase(repeats.begin(), repeats.end());
  if (pull.level > std::ssize(cards)) return std::nullopt;

  const CardProfile& card = *cards[static_cast<std::size_t>(pull.level) - 1];
  Object settings{{"gpu", card.card.name}};
  if (is_given(pull.resolved, "gpu_memory")) settings.emplace_back("gpu_memory", Value());
  if (!hardware.node.empty()) {
    const Parallelism& parallelism = pull.job.parallelism;
    settings.emplace_back("node", Value());
    if (!is_given(pull.resolved, "host_memory"))
      settings.emplace_back("host_memory", size_value(hardware.host_memory.value_or(0)));
    if (!is_given(pull.resolved, "num_processes")) settings.emplace_back("num_processes", parallelism.processes);
    if (!is_given(pull.resolved, "num_machines") && parallelism.machines > 1)
      settings.emplace_back("num_machines", parallelism.machines);
    if (!is_given(pull.resolved, "visible_gpus") && parallelism.visible_gpus > 1)
      settings.emplace_back("visible_gpus", parallelism.visible_gpus);
  }
  return Change{settings, fmt::format("It takes cards of {} GiB.", card.memory / GiB)};
}

Offer more_host_memory(const Pull& pull) {
  const std::optional<Bytes> now = pull.job.hardware.host_memory;
  if (!now) return std::nullopt;
  const Bytes bytes = round_up(*now << pull.level, GiB);
  return Change{{{"host_memory", size_value(bytes)}}, fmt::format("It takes {} GiB on each host.", bytes / GiB)};
}

// ---- What is trained, and in how many bits

Offer half_weights(const Pull& pull) {
  const DType dtype = half_dtype(pull.job);
  return offer_if(pull.job.weights.dtype == DType::float32 && (dtype == DType::bfloat16 || pull.job.lora),
                  {{"dtype", name_of(dtype)}}, "The weights are loaded in 16 bits, where small updates can be lost.");
}

Offer lora(const Pull& pull) {
  Object settings{{"use_peft", true}};
  if (pull.job.architecture.default_lora_targets.empty()) settings.emplace_back("lora_target_modules", "all-linear");
  return offer_if(!pull.job.lora, std::move(settings),
                  "Only LoRA adapters are trained, which can learn less than the whole model.");
}

Offer qlora(const Pull& pull) {
  const Job& job = pull.job;
  Object settings{{"load_in_4bit", true}};
  if (is_quantized(job)) settings.emplace_back("load_in_8bit", false);
  // TRL's own default is the model's dtype.
  if (job.training.trainer == TrainerKind::transformers)
    settings.emplace_back("bnb_4bit_compute_dtype", name_of(half_dtype(job)));
  if (uses_fsdp(job) || uses_zero(job)) settings.emplace_back("bnb_4bit_quant_storage", name_of(job.weights.dtype));
  return offer_if(job.lora && !job.weights.prequantized && job.weights.quantization != Quantization::bnb4,
                  std::move(settings), "The frozen weights are rounded to 4 bits, and unpacked for every product.");
}

Offer double_quantization(const Pull& pull) {
  const Weights& weights = pull.job.weights;
  return offer_if(weights.quantization == Quantization::bnb4 && !weights.double_quant && !weights.prequantized,
                  {{"bnb_4bit_use_double_quant", true}}, "The 4-bit weights' scales are rounded to 8 bits.");
}

Offer no_kbit_preparation(const Pull& pull) {
  return offer_if(pull.job.weights.prepare_for_kbit, {{"prepare_model_for_kbit_training", false}},
                  "The norms and embeddings stay in 16 bits.");
}

Offer narrow_optimizer(const Pull& pull) {
  const Optimizer& optimizer = pull.job.optimizer;
  return offer_if(optimizer.kind == OptimizerKind::adamw && optimizer.state_bits == 32 && !uses_zero(pull.job),
                  {{"optim", "adamw_bnb_8bit"}}, "AdamW's moments are rounded to 8 bits.");
}

Offer shorter_rows(const Pull& pull) {
  constexpr std::array<std::int64_t, 4> eighths = {6, 4, 2, 1};
  const std::int64_t length = pull.job.batch.length * eighths.at(static_cast<std::size_t>(pull.level) - 1) / 8;
  if (length < 128) return std::nullopt;
  return Change{{{"max_length", length}}, fmt::format("Examples are cut at {} tokens.", length)};
}

// ---- Sharding and offloading

Offer shard_model(const Pull& pull) {
  const Parallelism& parallelism = pull.job.parallelism;
  constexpr const char* cost = "Each layer's weights are gathered from the other cards for every batch.";
  if (uses_zero(pull.job)) {
    const int stage = parallelism.zero.stage + pull.level;
    return offer_if(
        stage <= 3, in_zero({{"stage", stage}}),
        stage == 3 ? cost : "The optimizer's state, and at stage 2 the gradients, are spread over the cards.");
  }
  if (pull.level > 1) return std::nullopt;
  if (uses_fsdp(pull.job)) {
    const Fsdp& fsdp = parallelism.fsdp;
    return offer_if(fsdp.sharding != FsdpSharding::full_shard,
                    in_fsdp({fsdp.version == 1 ? Value::Member{"sharding_strategy", "FULL_SHARD"}
                                               : Value::Member{"reshard_after_forward", true}}),
                    cost);
  }
  Object settings{{"distributed_type", "FSDP"},
                  {"fsdp_config", Object{{"fsdp_auto_wrap_policy", "TRANSFORMER_BASED_WRAP"}}}};
  const Weights& weights = pull.job.weights;
  if (weights.quantization == Quantization::bnb4 && weights.storage_dtype != weights.dtype) {
    settings.emplace_back("bnb_4bit_quant_storage", name_of(weights.dtype));
  }
  if (parallelism.launcher != Launcher::accelerate && is_given(pull.resolved, "launcher"))
    settings.emplace_back("launcher", "accelerate");
  if (parallelism.device_map != DeviceMap::none) settings.emplace_back("device_map", Value());
  return offer_if(parallelism.strategy == Strategy::ddp, std::move(settings), cost);
}

Offer wrap_by_layer(const Pull& pull) {
  return offer_if(uses_fsdp(pull.job) && pull.job.parallelism.fsdp.wrap != WrapPolicy::by_layer,
                  in_fsdp({{"auto_wrap_policy", "TRANSFORMER_BASED_WRAP"}}),
                  "FSDP gathers a layer at a time, in more calls.");
}

Offer ram_efficient_loading(const Pull& pull) {
  const Fsdp& fsdp = pull.job.parallelism.fsdp;
  Object settings{{"cpu_ram_efficient_loading", true}};
  if (!fsdp.sync_module_states) settings.emplace_back("sync_module_states", true);
  return offer_if(uses_fsdp(pull.job) && !fsdp.ram_efficient_loading, in_fsdp(std::move(settings)),
                  "One rank reads the weights and sends them to the others.");
}

Offer sharded_checkpoints(const Pull& pull) {
  const Job& job = pull.job;
  return offer_if(uses_fsdp(job) && job.saving && job.parallelism.fsdp.state_dict_type == StateDictType::full,
                  in_fsdp({{"state_dict_type", "SHARDED_STATE_DICT"}}),
                  "Checkpoints are shards, to be merged afterwards.");
}

Offer offload(const Pull& pull) {
  const Parallelism& parallelism = pull.job.parallelism;
  const Object on_cpu{{"device", "cpu"}};
  if (!uses_zero(pull.job)) {
    return offer_if(uses_fsdp(pull.job) && !parallelism.fsdp.offload && pull.level == 1,
                    in_fsdp({{"offload_params", true}}),
                    "Weights and gradients cross PCIe, and the CPU runs the optimizer.");
  }
  Object settings;
  if (!parallelism.zero.offload_optimizer) settings.emplace_back("offload_optimizer", on_cpu);
  if (parallelism.zero.stage == 3 && !parallelism.zero.offload_parameters)
    settings.emplace_back("offload_param", on_cpu);
  const bool applies = parallelism.zero.stage > 0 && pull.level <= std::ssize(settings);
  settings.resize(static_cast<std::size_t>(pull.level));
  return offer_if(applies, in_zero(std::move(settings)),
                  "What is offloaded crosses PCIe, and the CPU runs the optimizer.");
}

Offer no_offload(const Pull& pull) {
  const Job& job = pull.job;
  return offer_if(uses_fsdp(job) && job.parallelism.fsdp.offload && job.hardware.host_memory,
                  in_fsdp({{"offload_params", false}}), "The cards hold the shards, which also saves time.");
}

// ---- The step

Offer smaller_batch(const Pull& pull) {
  const Batch& batch = pull.job.batch;
  int level = 0;
  for (std::int64_t rows = std::min<std::int64_t>(batch.rows / 2, 4096); rows >= 1; --rows) {
    if (batch.rows % rows != 0 || ++level < pull.level) continue;
    const std::int64_t accumulation = batch.accumulation * (batch.rows / rows);
    return Change{{{"per_device_train_batch_size", rows}, {"gradient_accumulation_steps", accumulation}},
                  fmt::format("A step takes {} smaller batches, which can leave the card less busy.", accumulation)};
  }
  return std::nullopt;
}

Offer sync_each_batch(const Pull& pull) {
  const Batch& batch = pull.job.batch;
  return offer_if(uses_fsdp(pull.job) && batch.accumulation > 1 && !batch.sync_each_batch,
                  {{"accelerator_config", Object{{"gradient_accumulation_kwargs", Object{{"sync_each_batch", true}}}}}},
                  "Gradients are reduced after every batch.");
}

Offer checkpointing(const Pull& pull) {
  const Job& job = pull.job;
  return offer_if(job.training.checkpointing == Checkpointing::none && !job.parallelism.fsdp.activation_checkpointing,
                  {{"gradient_checkpointing", true}}, "Each layer's forward pass runs twice.");
}

Offer chunked_loss(const Pull& pull) {
  const Training& training = pull.job.training;
  return offer_if(training.trainer == TrainerKind::sft && !training.chunked_loss && !training.liger,
                  {{"loss_type", "chunked_nll"}}, "The logits are made in chunks, and twice.");
}

Offer liger(const Pull& pull) {
  const Training& training = pull.job.training;
  const bool plain_loss = training.trainer == TrainerKind::transformers || training.trainer == TrainerKind::sft;
  return offer_if(plain_loss && !training.liger && has_liger_option(pull.job.stack) &&
                      pull.job.hardware.card.compute_capability >= 75,
                  {{"use_liger_kernel", true}}, "It needs the liger-kernel package.");
}

Offer attention_kernel(const Pull& pull) {
  const Job& job = pull.job;
  const Attention now = job.training.attention;
  if (now == Attention::eager && pull.level == 1) {
    return Change{{{"attn_implementation", "sdpa"}}, "Attention is fused, and no longer returns its weights."};
  }
  const bool possible = job.architecture.supports_flash && job.hardware.card.compute_capability >= 80;
  return offer_if(possible && (now == Attention::eager || (now == Attention::sdpa && pull.level == 1)),
                  {{"attn_implementation", "flash_attention_2"}}, "It needs the flash-attn package.");
}

Offer offload_activations(const Pull& pull) {
  const Training& training = pull.job.training;
  return offer_if(training.trainer == TrainerKind::sft && !training.activation_offloading &&
                      has_activation_offloading(pull.job.stack),
                  {{"activation_offloading", true}}, "Saved activations cross PCIe and back.");
}

Offer precomputed_reference(const Pull& pull) {
  const Job& job = pull.job;
  return offer_if(job.training.trainer == TrainerKind::dpo && !job.training.precompute_reference && !uses_fsdp(job) &&
                      !uses_zero(job),
                  {{"precompute_ref_log_probs", true}},
                  "The reference model reads the whole data set before training.");
}

Offer fused_optimizer(const Pull& pull) {
  const Optimizer& optimizer = pull.job.optimizer;
  return offer_if(optimizer.kind == OptimizerKind::adamw &&
                      optimizer.implementation == OptimizerImplementation::foreach &&
                      !pull.job.parallelism.fsdp.offload && !uses_zero(pull.job),
                  {{"optim", "adamw_torch_fused"}}, "AdamW runs as one kernel, at no cost.");
}

Offer smaller_evaluation(const Pull& pull) {
  const std::optional<Evaluation>& evaluation = pull.job.evaluation;
  const std::int64_t rows = evaluation ? evaluation->rows >> pull.level : 0;
  return offer_if(rows >= 1, {{"per_device_eval_batch_size", rows}}, "Evaluation takes more batches.");
}

Offer logits_to_host(const Pull& pull) {
  const std::optional<Evaluation>& evaluation = pull.job.evaluation;
  return offer_if(evaluation && evaluation->keeps_logits && evaluation->accumulation_steps != 1,
                  {{"eval_accumulation_steps", 1}}, "Evaluation's logits are kept on the host.");
}

Offer expandable_segments(const Pull& pull) {
  return offer_if(pull.job.allocator == AllocatorOptions{} && has_expandable_segments(pull.job.stack) &&
                      !pull.job.hardware.card.rocm,
                  {{"pytorch_cuda_alloc_conf", "expandable_segments:True"}},
                  "The allocator maps pages as it goes, which slows the first step a little.");
}

using enum PlanKind;
constexpr std::array all_levers = {
    Lever{other_hardware, 1, more_cards, 7, shard_model},
    Lever{other_hardware, 4, larger_card, 12},
    Lever{other_hardware, 1, more_host_memory, 5},
    Lever{changes_model, 2, half_weights},
    Lever{changes_model, 6, lora, 1, qlora},
    Lever{changes_model, 5, qlora},
    Lever{changes_model, 1, double_quantization},
    Lever{changes_model, 1, no_kbit_preparation},
    Lever{changes_model, 3, narrow_optimizer},
    Lever{changes_model, 14, shorter_rows, 4},
    Lever{same_model, 8, shard_model, 3},
    Lever{same_model, 2, wrap_by_layer},
    Lever{same_model, 2, ram_efficient_loading},
    Lever{same_model, 2, sharded_checkpoints},
    Lever{same_model, 2, no_offload},
    Lever{same_model, 16, offload, 2},
    Lever{same_model, 3, smaller_batch, 16},
    Lever{same_model, 3, sync_each_batch},
    Lever{same_model, 5, checkpointing},
    Lever{same_model, 6, chunked_loss},
    Lever{same_model, 7, liger},
    Lever{same_model, 6, attention_kernel, 2},
    Lever{same_model, 12, offload_activations},
    Lever{same_model, 4, precomputed_reference},
    Lever{same_model, 1, fused_optimizer},
    Lever{same_model, 1, smaller_evaluation, 10},
    Lever{same_model, 2, logits_to_host},
    Lever{same_model, 1, expandable_segments},
};

}  // namespace

std::span<const Lever> levers() { return all_levers; }

std::optional<Change> with_processes(const ResolvedJob& resolved, int processes, int per_node) {
  const Job& job = resolved.job;
  const Parallelism& parallelism = job.parallelism;
  const std::int64_t effective = job.batch.rows * job.batch.accumulation * parallelism.processes;
  if (effective % processes != 0 || (processes > per_node && processes % per_node != 0)) return std::nullopt;
  const std::int64_t rows = std::gcd(job.batch.rows, effective / processes);
  const std::int64_t accumulation = effective / processes / rows;
  const std::int64_t machines = ceil_div(processes, per_node);

  Change change{{{"num_processes", processes}},
                fmt::format("It takes {} card{}.", processes, processes > 1 ? "s" : "")};
  if (machines != parallelism.machines) change.settings.emplace_back("num_machines", machines);
  if (rows != job.batch.rows) change.settings.emplace_back("per_device_train_batch_size", rows);
  if (accumulation != job.batch.accumulation) change.settings.emplace_back("gradient_accumulation_steps", accumulation);
  if (parallelism.strategy == Strategy::single && processes > 1) {
    if (is_given(resolved, "launcher")) change.settings.emplace_back("launcher", "accelerate");
    if (is_given(resolved, "distributed_type")) change.settings.emplace_back("distributed_type", "MULTI_GPU");
    if (parallelism.device_map != DeviceMap::none) change.settings.emplace_back("device_map", Value());
  }
  return change;
}

}  // namespace memplan
