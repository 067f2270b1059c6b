#include "advice/checks/fixes.h"
#include "spec/behaviour/deepspeed.h"
#include "spec/behaviour/distribution.h"
#include "spec/behaviour/experts.h"
#include "spec/behaviour/faults.h"
#include "spec/behaviour/loading.h"
#include "spec/behaviour/methods.h"
#include "spec/mixture.h"

namespace memplan {
namespace {

Outcome ram_efficient_overwritten(const Subject& subject) {
  if (!subject.conflicts.ram_efficient_overwritten) return {};
  return Hit{in_fsdp_config("cpu_ram_efficient_loading", true)};
}

Outcome integer_weights_unsharded(const Subject& subject) {
  const Job& job = subject.job;
  if (!runs_fsdp(job, 2) || job.parallelism.shards() == 1 || job.weights.quantization != Quantization::bnb4 ||
      is_floating(job.weights.storage_dtype) || !fsdp2_leaves_integer_weights_whole(job.stack)) {
    return {};
  }
  return Hit{{{"bnb_4bit_quant_storage", name_of(job.weights.dtype)}}};
}

Outcome saves_4bit_under_fsdp2(const Subject& subject) {
  const Job& job = subject.job;
  if (!runs_fsdp(job, 2) || !job.saving || job.parallelism.fsdp.state_dict_type != StateDictType::full ||
      job.weights.quantization != Quantization::bnb4 || quantized_state_dict_resolves(job.stack)) {
    return {};
  }
  return Hit{with_version("bitsandbytes", "0.50.1")};
}

Outcome dora_reads_flat_shard(const Subject& subject) {
  const Job& job = subject.job;
  const Fsdp& fsdp = job.parallelism.fsdp;
  if (!runs_fsdp(job, 1) || !job.lora || !job.lora->dora || !fsdp.use_orig_params || job.parallelism.shards() == 1 ||
      !trainer_adapts_fsdp1_to_peft(job.stack) || !dora_multiplies_identity(job.stack)) {
    return {};
  }
  return Hit{in_fsdp_config("use_orig_params", false)};
}

Outcome packed_weight_replaced(const Subject& subject) {
  const Job& job = subject.job;
  const Fsdp& fsdp = job.parallelism.fsdp;
  if (!runs_fsdp(job, 1) || job.weights.quantization != Quantization::bnb4 || !fsdp.use_orig_params ||
      job.parallelism.shards() == 1 || fsdp.sharding == FsdpSharding::no_shard || reshards(fsdp.sharding)) {
    return {};
  }
  return Hit{in_fsdp_config("use_orig_params", false)};
}

Outcome recomputed_weights_stay(const Subject& subject) {
  const Job& job = subject.job;
  const Bytes frozen = subject.estimate.parameters.total * size_of(job.weights.dtype);
  if (!uses_zero3(job) || !job.lora || job.parallelism.processes() == 1 ||
      job.training.checkpointing != Checkpointing::reentrant || !zero3_holds_recomputed_weights(job.stack) ||
      frozen < 8 * noticeable) {
    return {};
  }
  return Hit{with_version("deepspeed", "0.19.0")};
}

Outcome recomputed_weights_vanish(const Subject& subject) {
  const Job& job = subject.job;
  if (!uses_zero3(job) || !job.lora || job.training.checkpointing != Checkpointing::non_reentrant ||
      job.weights.quantization != Quantization::none || zero3_recomputes_frozen_weights(job.stack)) {
    return {};
  }
  return Hit{{{"gradient_checkpointing_kwargs", Fix{{"use_reentrant", true}}}, {"enable_input_require_grads", true}}};
}

Outcome quantizer_skips_partitioning(const Subject& subject) {
  const Job& job = subject.job;
  if (!uses_zero3(job) || !job.parallelism.zero.init_partitioned || job.parallelism.processes() == 1 ||
      partitions_at_load(job) || subject.estimate.parameters.total < 8 * noticeable) {
    return {};
  }
  return Hit{};
}

Outcome tied_weights_split(const Subject& subject) {
  const Job& job = subject.job;
  if (!runs_fsdp(job, 2) || !job.architecture.tied_embeddings || job.training.trainer.has_score_head ||
      job.training.tool.has_own_loop || !fsdp2_splits_tied_weights(job.stack)) {
    return {};
  }
  return Hit{with_version("accelerate", "1.15.0")};
}

Outcome weights_read_ahead(const Subject& subject) {
  const Weights& weights = subject.job.weights;
  if (!weights.loads_ahead || !uses_bitsandbytes(weights) || weights.prequantized) return {};
  return Hit{{{"env", Fix{{"HF_DEACTIVATE_ASYNC_LOAD", "1"}}}}};
}

Outcome quantized_whole_on_each_card(const Subject& subject) {
  const Job& job = subject.job;
  const std::optional<FailedAllocation>& failed = subject.estimate.ranks.front().cards.front().failed_allocation;
  if (!runs_fsdp(job, 1) || job.weights.quantization != Quantization::bnb4 ||
      !job.parallelism.fsdp.ram_efficient_loading || !quantized_weights_stay_on_card(job.stack) || !failed ||
      failed->phase > Phase::prepare) {
    return {};
  }
  return Hit{with_version("transformers", "4.57.6")};
}

Outcome experts_not_quantized(const Subject& subject) {
  const Job& job = subject.job;
  const bool by_bitsandbytes =
      job.weights.quantization == Quantization::bnb4 || job.weights.quantization == Quantization::bnb8;
  if (!job.architecture.mixture || !by_bitsandbytes || job.weights.quantizes_experts) return {};
  if (!job.architecture.mixture->once_modules) return Hit{};
  if (!experts_are_fused(job.stack)) return {};
  if (job.training.tool.quantizes_experts_if_asked) return Hit{{{"quantize_moe_experts", true}}};
  return Hit{with_version("transformers", "4.57.1")};
}

constexpr Check sharded_weight_rows[] = {
    {.id = "fsdp1-mixed-dtypes",
     .stage = Stage::prepare,
     .trigger =
         "One FSDP1 unit holds two dtypes. Usually `prepare_model_for_kbit_training` has made the norms fp32 beside "
         "16-bit `bnb_4bit_quant_storage`; SFTTrainer calls it unless the 4-bit weights wait on the host.",
     .versions = "all; SFTTrainer makes the call up to trl 0.25",
     .symptoms = "Must flatten tensors with uniform dtype\n"
                 "`FlatParameter` requires uniform dtype",
     .cure = "Do not call it. For SFTTrainer, turn on `cpu_ram_efficient_loading` in `fsdp_config`, or use trl 0.26 or "
             "later."},
    {.id = "ram-efficient-env-overwritten",
     .stage = Stage::arguments,
     .severity = Severity::warning,
     .trigger = "RAM-efficient loading was asked of the launcher or the environment, but TrainingArguments has `fsdp` "
                "and resets it to false. Every rank then loads the whole model.",
     .versions = "transformers 4.41 and later",
     .cure = "Put `cpu_ram_efficient_loading: true` in the arguments' own `fsdp_config`.",
     .rule = ram_efficient_overwritten},
    {.id = "dpo-kbit-fsdp1",
     .stage = Stage::prepare,
     .trigger = "Given a `peft_config` and a quantized model, TRL's preference trainers call "
                "`prepare_model_for_kbit_training`, which leaves fp32 norms beside 16-bit storage in each FSDP1 unit.",
     .versions = "DPO: trl up to 0.28; KTO: up to 1.3; CPO and ORPO: all",
     .symptoms = "Must flatten tensors with uniform dtype\n"
                 "`FlatParameter` requires uniform dtype",
     .clue = "dpo",
     .cure = "Call `get_peft_model` in the script and pass no `peft_config`. DPO is cured in trl 0.29."},
    {.id = "fsdp1-integer-weights",
     .stage = Stage::prepare,
     .trigger = "FSDP1 meets 8-bit weights, or 4-bit ones in the default uint8 storage.",
     .versions = "all; float storage needs bitsandbytes 0.43, transformers 4.39 and peft 0.10",
     .symptoms = "Cannot flatten integer dtype tensors\n"
                 "Integer parameters are unsupported\n"
                 "uniform dtype but got torch.bfloat16 and torch.uint8\n"
                 "uniform dtype but got torch.float16 and torch.uint8\n"
                 "uniform dtype but got torch.float32 and torch.uint8",
     .cure = "Use 4-bit weights with `bnb_4bit_quant_storage` equal to the model's dtype, or DDP."},
    {.id = "quant-storage-mismatch",
     .stage = Stage::prepare,
     .trigger = "Under FSDP1, `bnb_4bit_quant_storage` is not the model's dtype. With no dtype given, a quantized "
                "model is float16 before transformers 5.",
     .versions = "transformers 4.39 and later",
     .symptoms = "Must flatten tensors with uniform dtype but got torch.bfloat16 and torch.float16\n"
                 "Must flatten tensors with uniform dtype but got torch.float16 and torch.bfloat16",
     .cure = "Set both to the same dtype."},
    {.id = "fsdp1-mixed-requires-grad",
     .stage = Stage::prepare,
     .trigger = "One FSDP1 unit holds frozen and trained parameters, and `use_orig_params` is false or torch is 2.0.",
     .versions = "LoRA: transformers before 4.39; layers frozen by hand: all",
     .symptoms = "Must flatten tensors with uniform `requires_grad` when `use_orig_params=False`\n"
                 "`FlatParameter` requires uniform `requires_grad`",
     .cure = "Set `use_orig_params: true`, with torch 2.1 or later, or use PEFT's wrap policy."},
    {.id = "dora-fsdp1-orig-params",
     .stage = Stage::forward,
     .trigger = "DoRA reads an adapter's width before calling it. With `use_orig_params`, FSDP1 has left that weight "
                "as a flat piece of a shard.",
     .versions = "peft 0.12 and later",
     .symptoms = "IndexError: tuple index out of range",
     .clue = "dora",
     .cure = "Set `use_orig_params: false`.",
     .rule = dora_reads_flat_shard},
    {.id = "qlora-fsdp1-keeps-views",
     .stage = Stage::backward,
     .trigger = "bitsandbytes replaces a layer's weight in the forward pass, and FSDP1 notices, since with "
                "`use_orig_params` and `SHARD_GRAD_OP` it keeps its views until the backward pass.",
     .versions = "measured on the newest stack",
     .symptoms = "FSDP does not support changing the parameters between forward and backward",
     .cure = "Set `use_orig_params: false`, or use `FULL_SHARD`.",
     .rule = packed_weight_replaced},
    {.id = "qlora-loads-whole",
     .stage = Stage::load,
     .severity = Severity::warning,
     .trigger = "transformers 5 loads the whole 4-bit model on every card before FSDP shards it.",
     .versions = "transformers 5.0 and later",
     .cure = "Use transformers 4.57, which keeps it on the host, or cards that hold it.",
     .rule = quantized_whole_on_each_card},
    {.id = "quantized-load-reads-ahead",
     .stage = Stage::load,
     .severity = Severity::warning,
     .trigger = "Threads put the 16-bit weights on the card faster than they are quantized, so loading can take as "
                "much as the unquantized model.",
     .versions = "transformers 5.0 to 5.3",
     .cure = "Set `HF_DEACTIVATE_ASYNC_LOAD=1`, or use transformers 5.4 or later.",
     .rule = weights_read_ahead},
    {.id = "quantizer-skips-zero-init",
     .stage = Stage::load,
     .severity = Severity::warning,
     .trigger = "With a quantizer, even one that only dequantizes, transformers skips `zero.Init`, so every rank loads "
                "the whole model before ZeRO-3 partitions it.",
     .cure = "Save the model unquantized and train that, or use cards and a host that hold it.",
     .rule = quantizer_skips_partitioning},
    {.id = "zero3-checkpoint-frozen-weights",
     .stage = Stage::backward,
     .trigger = "ZeRO-3 partitions a frozen weight again while a non-reentrant checkpoint still needs it.",
     .versions = "deepspeed before 0.19.3",
     .symptoms = "Recomputed values for the following tensors have different metadata",
     .clue = "torch.Size([0])",
     .cure = "Set `use_reentrant: true`, or use deepspeed 0.19.3 or later.",
     .rule = recomputed_weights_vanish},
    {.id = "fsdp2-tied-weights",
     .stage = Stage::forward,
     .trigger = "accelerate puts a tied embedding and head in two FSDP2 units, and torch refuses that.",
     .versions = "accelerate 1.14, with torch 2.12 and later",
     .symptoms = "is shared with a parameter already managed by another FSDP group",
     .cure = "Use accelerate 1.15 or later.",
     .rule = tied_weights_split},
    {.id = "fsdp2-4bit-ram-efficient",
     .stage = Stage::prepare,
     .trigger = "With RAM-efficient loading, FSDP2 broadcasts a 4-bit model's state dict, whose scales name no module.",
     .versions = "accelerate before 1.14",
     .symptoms = "`weight` is not an nn.Module",
     .cure = "Turn `cpu_ram_efficient_loading` off, or use accelerate 1.14 or later."},
    {.id = "fsdp-checkpoint-cache",
     .stage = Stage::backward,
     .trigger = "FSDP's own activation checkpointing recomputes a layer that has already written to the KV cache.",
     .versions = "transformers before 5, whose Trainer leaves the cache on",
     .symptoms = "Recomputed values for the following tensors have different metadata",
     .clue = "checkpoint_wrapper",
     .cure = "Set the model's `use_cache` to false."},
    {.id = "zero3-keeps-frozen-weights",
     .stage = Stage::backward,
     .severity = Severity::warning,
     .trigger = "ZeRO-3 keeps each frozen weight that a reentrant checkpoint gathers until the backward pass ends, so "
                "every card holds the whole model. Before 1.20, TRL forces that kind for adapters.",
     .versions = "deepspeed 0.19.3 and later",
     .cure = "Use `use_reentrant: false`, with trl 1.20 or Trainer. Or use deepspeed 0.19.0, or FSDP.",
     .rule = recomputed_weights_stay},
    {.id = "fsdp2-mixed-dtypes",
     .stage = Stage::forward,
     .trigger = "One FSDP2 unit holds two dtypes, such as fp32 adapters on a bf16 base.",
     .versions = "torch 2.6 and 2.7; later ones compare trained parameters only",
     .symptoms = "FSDP expects uniform original parameter dtype",
     .cure = "Set `autocast_adapter_dtype: false`, or use a newer torch."},
    {.id = "fsdp2-uint8-unsharded",
     .stage = Stage::prepare,
     .severity = Severity::warning,
     .trigger = "FSDP2 leaves out 4-bit weights that are stored as uint8, so every card holds all of them.",
     .versions = "accelerate 1.14 and later, with torch 2.7 and later",
     .symptoms = "non-floating frozen Params4bit",
     .cure = "Set `bnb_4bit_quant_storage` to the model's dtype.",
     .rule = integer_weights_unsharded},
    {.id = "fsdp2-4bit-save",
     .stage = Stage::save,
     .trigger = "FSDP2 gathers the full state dict of a 4-bit model, and this bitsandbytes cannot resolve its keys.",
     .versions = "bitsandbytes before 0.50",
     .symptoms = "'Params4bit' object has no attribute 'absmax'",
     .cure = "Use bitsandbytes 0.50 or later, or `SHARDED_STATE_DICT`.",
     .rule = saves_4bit_under_fsdp2},
    {.id = "quantized-without-adapters",
     .stage = Stage::trainer,
     .trigger = "Trainer is given a quantized model with no adapters.",
     .versions = "all; this text from transformers 4.34",
     .symptoms = "You cannot perform fine-tuning on purely quantized models",
     .cure = "Add LoRA, or do not quantize."},
    {.id = "moe-experts-not-quantized",
     .stage = Stage::load,
     .severity = Severity::warning,
     .trigger = "bitsandbytes replaces only linear modules. These experts are fused 3-D parameters, so most of the "
                "model stays unquantized.",
     .versions = "transformers 5.0 and later; gpt-oss and Llama 4: all",
     .cure = "Use transformers 4.57, where most families have a module for each expert; or Axolotl's "
             "`quantize_moe_experts`.",
     .rule = experts_not_quantized},
};

}  // namespace

CheckGroup sharded_weight_checks() { return {"FSDP and quantization", sharded_weight_rows}; }

}  // namespace memplan
