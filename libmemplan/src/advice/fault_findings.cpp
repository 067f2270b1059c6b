#include "advice/fault_findings.h"

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "advice/checks/fixes.h"
#include "spec/behaviour/adapters.h"
#include "spec/behaviour/defaults.h"
#include "spec/behaviour/distribution.h"
#include "spec/behaviour/faults.h"
#include "spec/behaviour/loading.h"
#include "spec/behaviour/methods.h"

namespace memplan {
namespace {

// In the texts, {0} is the fault's module and {1} its detail.
struct Wording {
  std::string_view id;
  std::string message;
  std::string_view symptom;
  Fix fix;
};

Fix mixing_frozen_with_trained(const Job& job) {
  Fix fix = in_fsdp_config("use_orig_params", true);
  if (!fsdp1_flattens_frozen_with_trained(job.stack)) fix.emplace_back("versions", Fix{{"torch", "2.1.2"}});
  return fix;
}

bool trl_upcasts_model(const Job& job) {
  return job.lora && !job.lora->applied_by_script && job.weights.quantization != Quantization::none &&
         trainer_does(job, &TrainerTraits::prepares_for_kbit);
}

// Whether TRL would leave the model as it is, were its 4-bit weights to wait on the host.
bool ram_efficient_loading_spares(const Job& job) {
  return trainer_does(job, &TrainerTraits::spares_sharded_qlora) && quantized_weights_leave_card(job.stack) &&
         (trl_sees_sharded_qlora_on_meta(job.stack) || !only_first_rank_keeps_quantized_model(job.stack));
}

Value targets(std::initializer_list<const char*> names) { return Value::Array(names.begin(), names.end()); }

// Gives every tensor of an FSDP1 unit the model's dtype.
Fix uniform_dtype(const Job& job) {
  const Weights& weights = job.weights;
  Fix fix;
  if (weights.quantization == Quantization::bnb8) fix = {{"load_in_8bit", false}, {"load_in_4bit", true}};
  if (weights.quantization == Quantization::bnb8 ||
      (weights.quantization == Quantization::bnb4 && weights.storage_dtype != weights.dtype)) {
    const DType dtype = weights.quantization == Quantization::bnb4 && is_half(weights.storage_dtype)
                            ? weights.storage_dtype
                            : weights.dtype;
    if (dtype != weights.dtype) fix.emplace_back("dtype", name_of(dtype));
    fix.emplace_back("bnb_4bit_quant_storage", name_of(dtype));
  }
  if (weights.prepare_for_kbit) fix.emplace_back("prepare_model_for_kbit_training", false);
  if (weights.upcast_norms) fix.emplace_back("upcast_layernorm", false);
  if (trl_upcasts_model(job) && !ram_efficient_loading_spares(job)) {
    fix.emplace_back("peft_in_script", true);  // a TRL trainer that is handed a finished PeftModel upcasts nothing
  } else if (trl_upcasts_model(job) && !job.parallelism.fsdp.ram_efficient_loading) {
    fix.emplace_back("fsdp_config", Fix{{"cpu_ram_efficient_loading", true}, {"sync_module_states", true}});
  }
  if (fix.empty() && job.lora) fix.emplace_back("autocast_adapter_dtype", false);
  return fix;
}

Wording integer_weights(const Job& job, std::string_view symptom) {
  return {"fsdp1-integer-weights", "FSDP1 cannot shard quantized weights that are stored as integers, as in {0}.",
          symptom, uniform_dtype(job)};
}

// Names what put two dtypes into one unit.
Wording mixed_dtypes(const Job& job, const Conflicts& conflicts) {
  const Weights& weights = job.weights;
  const std::string_view symptom = fsdp1_has_first_wording(job.stack)
                                       ? "ValueError: `FlatParameter` requires uniform dtype but got {1}"
                                       : "ValueError: Must flatten tensors with uniform dtype but got {1}";
  const auto because = [&](std::string_view id, std::string_view cause) {
    return Wording{id, "FSDP1 flattens {0} into one tensor, but it holds both {1}." + std::string(cause), symptom,
                   uniform_dtype(job)};
  };
  if (weights.quantization != Quantization::none && !is_floating(weights.storage_dtype))
    return integer_weights(job, symptom);
  if (trl_upcasts_model(job) && !trainer_does(job, &TrainerTraits::spares_sharded_qlora)) {
    return because(job.training.trainer.has_sft_config ? "fsdp1-mixed-dtypes" : "dpo-kbit-fsdp1",
                   " Given a `peft_config`, this trainer always calls prepare_model_for_kbit_training, which makes the "
                   "norms fp32.");
  }
  if (weights.quantization == Quantization::bnb4 && weights.storage_dtype != weights.dtype) {
    return because("quant-storage-mismatch", " `bnb_4bit_quant_storage` is not the dtype that the model is loaded in.");
  }
  if (weights.prepare_for_kbit)
    return because("fsdp1-mixed-dtypes", " prepare_model_for_kbit_training makes the norms fp32.");
  if (!trl_upcasts_model(job)) return because("fsdp1-mixed-dtypes", "");
  return because(
      "fsdp1-mixed-dtypes",
      conflicts.ram_efficient_overwritten
          ? " TrainingArguments turned RAM-efficient loading off again, and without it the trainer makes the norms "
            "fp32."
          : " The trainer makes the norms fp32 unless RAM-efficient loading has left the 4-bit weights on the host.");
}

// A tool has no key that widens the adapters alone.
Fix widened(const Job& job) {
  if (const std::string_view key = job.training.tool.pure_half_key; !key.empty()) return {{std::string(key), false}};
  const bool flattened_together = runs_fsdp(job, 1) && !trainer_adapts_fsdp1_to_peft(job.stack);
  if (!job.lora || uses_tool(job.training) || flattened_together) return {{"dtype", "float32"}};
  return {{"upcast_trainable", true}};
}

Fix fp32_trained_parameters(const Job& job) {
  if (job.lora && !job.lora->autocast_adapter_dtype && takes_autocast_adapter_dtype(job.stack))
    return {{"autocast_adapter_dtype", true}};
  return widened(job);
}

Fix without_bf16_gradients(const Job& job) {
  if (job.hardware.card.compute_capability >= 80) return {{"fp16", false}, {"bf16", true}};
  return widened(job);
}

Fix mixed_precision(const Job& job) {
  if (job.training.autocast) return {};
  const bool by_fp16 = job.weights.dtype == DType::float16 || job.hardware.card.compute_capability < 80;
  return {{by_fp16 ? "fp16" : "bf16", true}};
}

Fix plain_loss(const Job& job) {
  if (uses_liger(job.training)) return {{"use_liger_kernel", false}};
  return {{"loss_type", "nll"}};
}

bool is_untrainable_format(const Job& job) {
  return job.weights.quantization == Quantization::fp8 || job.weights.quantization == Quantization::mxfp4;
}

Fix dequantized(const Job& job) {
  Fix fix = {{"dequantize", true}};
  if (job.weights.quantization == Quantization::fp8 && !dequantizes_fp8(job.stack)) {
    fix.emplace_back("versions", Fix{{"transformers", "5.0.0"}});
  }
  return fix;
}

bool lacks_fp8(const Job& job) {
  return job.weights.quantization == Quantization::fp8 && job.hardware.card.compute_capability < 89;
}

Wording fp8_needs_newer_card(const Job& job) {
  return {"fp8-needs-ada", "This transformers loads an FP8 checkpoint only on a card that computes in FP8.",
          "ValueError: FP8 quantized models is only supported on GPUs with compute capability >= 8.9",
          dequantized(job)};
}

bool freezes_by_name(const Job& job) {
  return !job.weights.trained_patterns.empty() || (job.lora && !job.lora->unfrozen.empty());
}

Wording wording_of(const Fault& fault, const Job& job, const Conflicts& conflicts) {
  switch (fault.kind) {
    case FaultKind::fsdp1_mixed_dtypes: return mixed_dtypes(job, conflicts);
    case FaultKind::fsdp1_integer_weights:
      return integer_weights(job, fsdp1_has_first_wording(job.stack)
                                      ? "ValueError: Integer parameters are unsupported"
                                      : "ValueError: Cannot flatten integer dtype tensors");
    case FaultKind::fsdp2_wraps_container:
      return {"fsdp2-wraps-container", "FSDP2's policy by size picks {0}, which is a list and is never called.",
              "ValueError: fully_shard does not support containers that do not implement forward",
              in_fsdp_config("auto_wrap_policy", "TRANSFORMER_BASED_WRAP")};
    case FaultKind::fsdp2_shards_twice:
      return {"fsdp2-shards-twice",
              "FSDP2's policy by size makes a unit of {0}, and accelerate then shards its final norm again.",
              "TypeError: Invariant encountered: value was None when it should not be",
              in_fsdp_config("auto_wrap_policy", "TRANSFORMER_BASED_WRAP")};
    case FaultKind::gradient_reduced_twice:
      return {
          "zero-gradient-twice",
          "The trainer runs the model twice for one loss, so reentrant checkpoints give {0} two gradients, and ZeRO "
          "takes only one.",
          uses_zero3(job)
              ? "AssertionError, at `assert len(set(p.ds_id for p in params_in_bucket))`"
              : "AssertionError: The parameter has already been reduced. Gradient computed twice for this partition.",
          takes_use_reentrant(job.stack) ? Fix{{"gradient_checkpointing_kwargs", Fix{{"use_reentrant", false}}}}
                                         : Fix{{"gradient_checkpointing", false}}};
    case FaultKind::scheduler_has_spare_group:
      return {"deepspeed-drops-empty-group",
              "Trainer makes a group of parameters that decay and one of those that do not. DeepSpeed drops the empty "
              "one, and the scheduler still expects it.",
              "ValueError: zip() argument 2 is longer than argument 1",
              {{"versions", Fix{{"torch", "2.9.1"}}}}};
    case FaultKind::fsdp1_splits_tied_weight:
      return {"fsdp1-splits-tied-weight",
              "FSDP1's policy by size makes a unit of {0}, so the head finds the weight that they share flattened.",
              "RuntimeError: size mismatch, got input", in_fsdp_config("auto_wrap_policy", "TRANSFORMER_BASED_WRAP")};
    case FaultKind::fsdp1_mixed_requires_grad:
      return {"fsdp1-mixed-requires-grad",
              "FSDP1 flattens {0} into one tensor, but it holds both frozen and trained parameters.",
              fsdp1_has_first_wording(job.stack)
                  ? "ValueError: `FlatParameter` requires uniform `requires_grad`"
                  : "ValueError: Must flatten tensors with uniform `requires_grad` when `use_orig_params=False`",
              mixing_frozen_with_trained(job)};
    case FaultKind::fsdp2_mixed_dtypes:
      return {"fsdp2-mixed-dtypes", "FSDP2 gathers {0} as one unit, but its parameters differ in dtype.",
              "AssertionError: FSDP expects uniform original parameter dtype", Fix{{"autocast_adapter_dtype", false}}};
    case FaultKind::wrap_class_missing:
      return {"wrap-class-missing", "FSDP is told to wrap {1}, which is no module class of this model.",
              job.lora && job.parallelism.fsdp.version == 1
                  ? "Could not find the transformer layer class to wrap in the model."
                  : "Could not find the transformer layer class {1} in the model.",
              in_fsdp_config("transformer_layer_cls_to_wrap", job.architecture.layer_class)};
    case FaultKind::recomputed_metadata_differs:
      if (runs_fsdp(job, 2)) {
        return {"fsdp2-checkpoint-inputs",
                "FSDP2 casts a layer's fp32 inputs in the forward pass, but not when checkpointing recomputes {0}.",
                "torch.utils.checkpoint: Recomputed values for the following tensors have different metadata than "
                "during the forward pass.",
                Fix{{"gradient_checkpointing_kwargs", Fix{{"use_reentrant", true}}}}};
      }
      return {"fsdp1-checkpoint-adapters",
              "FSDP1's own activation checkpointing recomputes the adapters' inputs in another dtype than it saved.",
              "torch.utils.checkpoint: Recomputed values for the following tensors have different metadata than during "
              "the forward pass.",
              Fix{{"fsdp_config", Fix{{"activation_checkpointing", false}}}, {"gradient_checkpointing", true}}};
    case FaultKind::recomputed_cache_grows:
      return {"fsdp-checkpoint-cache",
              "FSDP's own checkpointing leaves the KV cache on, so recomputing {0} adds its keys a second time.",
              "torch.utils.checkpoint: Recomputed values for the following tensors have different metadata than during "
              "the forward pass.",
              Fix{{"use_cache", false}}};
    case FaultKind::fsdp2_broadcasts_quantized:
      return {"fsdp2-4bit-ram-efficient",
              "This accelerate broadcasts a 4-bit model's state dict, and takes the names of its scales for modules.",
              "AttributeError: `weight` is not an nn.Module", in_fsdp_config("cpu_ram_efficient_loading", false)};
    case FaultKind::unscale_fp16_gradients:
      return {"fp16-unscale", "fp16 mixed precision needs the trained parameters in float32, and they are float16.",
              "ValueError: Attempting to unscale FP16 gradients.", fp32_trained_parameters(job)};
    case FaultKind::unscale_bf16_gradients:
      return {"fp16-with-bf16-weights",
              "fp16 mixed precision needs the trained parameters in float32, and they are bfloat16.",
              "\"_amp_foreach_non_finite_check_and_unscale_cuda\" not implemented for 'BFloat16'",
              without_bf16_gradients(job)};
    case FaultKind::bnb_optimizer_on_dtensor:
      return {"bnb-optimizer-fsdp2", "bitsandbytes' optimizers cannot step the DTensors that FSDP2 shards into.",
              "NotImplementedError: Operator bitsandbytes.optimizer_update_32bit.default does not have a sharding "
              "strategy registered.",
              Fix{{"optim", "adamw_torch"}}};
    case FaultKind::bnb_optimizer_on_host:
      return {"bnb-optimizer-offload", "This bitsandbytes cannot step parameters that are offloaded to the CPU.",
              job.optimizer.state_bits == 8 ? "Expected a cuda device, but got: cpu"
                                            : "All input tensors need to be on the same GPU",
              Fix{{"optim", "adamw_torch"}}};
    case FaultKind::adafactor_on_dtensor:
      return {"adafactor-fsdp2", "Adafactor keeps plain tensors as state, and cannot add FSDP2's DTensors to them.",
              "RuntimeError: aten.add_.Tensor got mixed torch.Tensor and DTensor", Fix{{"optim", "adamw_torch"}}};
    case FaultKind::adagrad_state_orphaned:
      return {"adagrad-fsdp2", "Adagrad makes its state before FSDP2 replaces the parameters, and then finds none.",
              "KeyError: 'sum'", Fix{{"optim", "adamw_torch"}}};
    case FaultKind::adagrad_state_too_narrow:
      return {"adagrad-fsdp1", "Adagrad makes its state in 16 bits, before FSDP1's original parameters become fp32.",
              "RuntimeError: Tensors of the same index must be on the same device and the same dtype except `step` "
              "tensors that can be CPU and float32/64 notwithstanding",
              in_fsdp_config("use_orig_params", false)};
    case FaultKind::product_of_two_dtypes:
      if (fault.phase == Phase::generate && job.lora) {
        return {"generation-dtypes-differ",
                "PEFT's `generate` goes past autocast, and the input and the weight of {0} differ in dtype.",
                job.weights.quantization == Quantization::none
                    ? "RuntimeError: expected mat1 and mat2 to have the same dtype"
                    : "RuntimeError: expected scalar type Float but found BFloat16",
                uses_fsdp(job) ? in_fsdp_config("version", 2) : with_version("trl", "0.27.2")};
      }
      return {"linear-dtypes-differ", "The input and the weight of {0} differ in dtype, and no autocast casts them.",
              "RuntimeError: expected mat1 and mat2 to have the same dtype", mixed_precision(job)};
    case FaultKind::quantized_model_spills:
      return {"quantized-model-spills",
              "The device map finds no room on a card for {0}, and bitsandbytes does not load a model in part.",
              "ValueError: Some modules are dispatched on the CPU or the disk.",
              job.weights.quantization == Quantization::bnb8 && !job.weights.prequantized
                  ? Fix{{"load_in_8bit", false}, {"load_in_4bit", true}}
                  : Fix{{"visible_gpus", 2 * job.parallelism.visible_gpus}}};
    case FaultKind::bound_forward_replicated:
      return {"dataparallel-patched-forward",
              "The fused loss is bound to the model on the first card, so DataParallel's replicas all call that one.",
              "RuntimeError: Expected all tensors to be on the same device", plain_loss(job)};
    case FaultKind::chunked_loss_across_cards:
      return {"chunked-loss-device-map",
              "One process spreads the model over its cards, and SFT's chunked loss leaves the labels on the first. If "
              "you launch a process for each card, give `num_processes`.",
              "RuntimeError: indices should be either on cpu or on the same device as the indexed tensor",
              plain_loss(job)};
    case FaultKind::quantization_not_trainable:
      if (lacks_fp8(job)) return fp8_needs_newer_card(job);
      return {"quantization-not-trainable",
              "Trainer does not train a model that stays in this checkpoint's format, even through adapters.",
              "ValueError: The model you are trying to fine-tune is quantized with {1} but that quantization method do "
              "not support training.",
              dequantized(job)};
    case FaultKind::head_on_host:
      return {"chunked-loss-fsdp2-offload",
              "The loss reads the head's weight without calling the head, so FSDP2 still has it on the host.",
              "RuntimeError: Expected all tensors to be on the same device",
              job.training.fused_head ? Fix{{"fsdp_config", Fix{{"offload_params", false}}}} : plain_loss(job)};
    case FaultKind::head_sharded:
      return {"liger-fsdp2-untied",
              "The fused loss reads the head's weight without calling the head, so FSDP2 has not gathered it.",
              "got mixed torch.Tensor and DTensor", plain_loss(job)};
    case FaultKind::quantized_without_adapters:
      if (lacks_fp8(job)) return fp8_needs_newer_card(job);
      return {"quantized-without-adapters", "Quantized weights cannot be trained, and the model has no adapters.",
              "ValueError: You cannot perform fine-tuning on purely quantized models.",
              is_untrainable_format(job) ? dequantized(job) : Fix{{"use_peft", true}}};
    case FaultKind::no_lora_target:
      return {"lora-target-missing", "No module of this model matches the LoRA targets {1}.",
              "Target modules {1} not found in the base model.", Fix{{"lora_target_modules", "all-linear"}}};
    case FaultKind::no_default_lora_target:
      return {"lora-targets-required", "PEFT has no default LoRA targets for this family, and none are given.",
              "ValueError: Please specify `target_modules`", Fix{{"lora_target_modules", "all-linear"}}};
    case FaultKind::ddp_unused_parameters:
      return {"ddp-unused-parameters",
              "{0} is trained, but the loss does not depend on it, and DDP waits for its gradient.",
              "Expected to have finished reduction in the prior iteration before starting a new one.",
              Fix{{"ddp_find_unused_parameters", true}}};
    case FaultKind::past_learned_positions:
      return {"past-learned-positions", "A sequence is longer than the model's table of positions.",
              "CUDA error: device-side assert triggered", Fix{{"max_length", job.architecture.max_positions}}};
    case FaultKind::unadaptable_target:
      return {"lora-target-unsupported", "A LoRA target names {0}, a {1}, which PEFT cannot adapt.",
              "is not supported. Currently, only the following modules are supported",
              Fix{{"lora_target_modules", "all-linear"}}};
    case FaultKind::adapter_on_router:
      return {"lora-on-llama4-router", "{0} is a linear layer that returns a pair, which a LoRA adapter cannot wrap.",
              "AttributeError: 'tuple' object has no attribute 'dtype'",
              Fix{{"lora_target_modules",
                   targets({"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"})}}};
    case FaultKind::adapter_on_mamba:
      return {"lora-on-mamba", "A LoRA target names {0}, which PEFT rejects in a Mamba model.",
              "is incompatible with Mamba-based models",
              Fix{{"lora_target_modules", targets({"in_proj", "q_proj", "k_proj", "v_proj", "o_proj"})}}};
    case FaultKind::experts_unaligned:
      return {"experts-unaligned", "A row of {0} is no multiple of 16 bytes, as the grouped product needs.",
              "RuntimeError: strides should be multiple of 16 bytes", Fix{{"experts_implementation", "eager"}}};
    case FaultKind::parameter_adapter_dropout:
      return {"lora-experts-dropout", "LoRA reaches {0} as a parameter, and PEFT allows no dropout there.",
              "ValueError: lora.ParamWrapper does not work with lora_dropout != 0.", Fix{{"lora_dropout", 0.0}}};
    case FaultKind::parameter_adapter_dora:
      return {"lora-experts-dora", "LoRA reaches {0} as a parameter, and PEFT has no DoRA for it.",
              "ValueError: lora.ParamWrapper does not work with use_dora=True.", Fix{{"use_dora", false}}};
    case FaultKind::half_of_fused_target:
      return {"lora-experts-half-target", "The experts' {0} and {1} are one parameter, so LoRA needs both or neither.",
              "ValueError: Cannot convert PEFT target(s) {0} without also targeting {1}",
              Fix{{"lora_target_modules", "all-linear"}}};
    case FaultKind::all_linear_read_as_letters:
      return {"lora-experts-all-linear", "For fused experts, this PEFT reads `all-linear` as a list of letters.",
              job.training.trainer.has_score_head
                  ? "No modules were targeted for adaptation."
                  : "not found in the base model. Please check the target modules and try again.",
              Fix{{"versions", Fix{{"peft", "0.20.0"}}}}};
    case FaultKind::nothing_requires_grad:
      return {"nothing-requires-grad",
              !freezes_by_name(job)
                  ? "A reentrant checkpoint after frozen embeddings passes no gradient on, so the loss has no backward "
                    "pass. If your script calls `enable_input_require_grads`, give that setting."
                  : "No gradient reaches a trained parameter, so the loss has no backward pass.",
              "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn",
              !freezes_by_name(job) ? Fix{{"gradient_checkpointing_kwargs", Fix{{"use_reentrant", false}}}}
                                    : Fix{{"trainable_modules", Value{}}}};
  }
  throw std::logic_error("a fault of no known kind");
}

}  // namespace

Finding finding_for(const Fault& fault, const ResolvedJob& resolved) {
  Wording wording = wording_of(fault, resolved.job, resolved.conflicts);
  const std::string where = fault.where.empty() ? "the model's root" : fault.where;
  return {std::string(wording.id), Severity::error, fmt::format(fmt::runtime(wording.message), where, fault.detail),
          fmt::format(fmt::runtime(wording.symptom), where, fault.detail), std::move(wording.fix)};
}

}  // namespace memplan
