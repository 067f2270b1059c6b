#include <fmt/core.h>

#include "advice/checks/fixes.h"
#include "estimate/memory_findings.h"
#include "spec/behaviour/adapters.h"
#include "spec/behaviour/faults.h"
#include "spec/behaviour/requirements.h"

namespace memplan {
namespace {

Outcome both_quantizations(const Subject& subject) {
  if (!subject.conflicts.load_in_4bit_and_8bit) return {};
  return Hit{{{"load_in_8bit", false}}};
}

Outcome both_half_precisions(const Subject& subject) {
  if (!subject.conflicts.fp16_and_bf16) return {};
  return Hit{predates_ampere(subject.job.hardware.card) ? fp16_instead_of_bf16(subject.job) : Fix{{"fp16", false}}};
}

Outcome bf16_on_old_card(const Subject& subject) {
  const Job& job = subject.job;
  if (job.training.autocast != DType::bfloat16 || !predates_ampere(job.hardware.card)) return {};
  const std::string lack = fmt::format("The {} has no bf16 arithmetic", job.hardware.card.name);
  if (rejects_bf16_before_ampere(job.stack)) return Hit{fp16_instead_of_bf16(job), lack + "."};
  return Hit{.fix = fp16_instead_of_bf16(job),
             .message = lack + ". This torch emulates it, slowly, and SDPA then builds the whole matrix of scores.",
             .severity = Severity::warning};
}

Outcome tf32_on_old_card(const Subject& subject) {
  const Card& card = subject.job.hardware.card;
  if (!subject.job.training.tf32 || !predates_ampere(card)) return {};
  return Hit{{{"tf32", false}}, fmt::format("The {} has no TF32 arithmetic.", card.name)};
}

Outcome saves_8bit_state_under_fsdp1(const Subject& subject) {
  const Job& job = subject.job;
  if (!runs_fsdp(job, 1) || job.parallelism.shards() == 1 || job.optimizer.state_bits != 8 ||
      !is_built_in(job.optimizer) || !job.saving || job.saving->model_only || fsdp1_gathers_8bit_state(job.stack)) {
    return {};
  }
  return Hit{with_version("bitsandbytes", "0.49.2")};
}

Outcome torchao_on_host(const Subject& subject) {
  const Job& job = subject.job;
  const bool of_torchao = job.optimizer.kind == OptimizerKind::adamw && !is_built_in(job.optimizer);
  if (!of_torchao || !uses_fsdp(job) || !job.parallelism.fsdp.offload) return {};
  return Hit{{{"optim", "adamw_torch_fused"}}};
}

Outcome projection_lacks_optim(const Subject& subject) {
  if (!subject.conflicts.projection_lacks_optim) return {};
  return Hit{{{"optim", "adamw_torch"}}};
}

Outcome fp32_by_default(const Subject& subject) {
  const Job& job = subject.job;
  if (job.weights.dtype != DType::float32 || !is_half(job.architecture.checkpoint_dtype.value_or(DType::float32)))
    return {};
  const Bytes weights = subject.estimate.parameters.total * size_of(DType::float32);
  const bool fp16 = job.training.autocast == DType::float16 || predates_ampere(job.hardware.card);
  const bool needs_fp32 = fp16 && !(job.lora && takes_autocast_adapter_dtype(job.stack));
  if (needs_fp32 || weights / 2 < noticeable || !is_assumed(subject, "dtype")) return {};
  const bool quantized = job.weights.quantization != Quantization::none;
  const bool are_masters = job.training.autocast && !job.lora && !uses_fsdp(job) && !uses_zero(job);
  return Hit{
      {{"dtype", fp16 ? "float16" : "bfloat16"}},
      fmt::format(
          "No dtype was given, so {} loaded in fp32 (float32), at twice the checkpoint's size.{}",
          quantized ? "what is not quantized is" : fmt::format("the weights, {}, are", torch_size_text(weights)),
          are_masters ? " They are mixed precision's master weights, and in 16 bits small updates are lost." : "")};
}

constexpr Check precision_rows[] = {
    {.id = "fp16-and-bf16",
     .stage = Stage::arguments,
     .trigger = "`fp16` and `bf16` are both true.",
     .symptoms = "At most one of fp16 and bf16 can be True",
     .cure = "Pick one.",
     .rule = both_half_precisions},
    {.id = "bf16-needs-ampere",
     .stage = Stage::arguments,
     .trigger = "`bf16`, TRL's default from 0.19, on a card older than Ampere. Later versions emulate it: that is a "
                "warning, and the sizes give the verdict.",
     .versions = "an error with torch before 2.3, or transformers before 4.35",
     .symptoms = "Your setup doesn't support bf16/gpu",
     .cure = "Use `fp16`, with the trained parameters in fp32.",
     .rule = bf16_on_old_card},
    {.id = "tf32-needs-ampere",
     .stage = Stage::arguments,
     .trigger = "`tf32` on a card older than Ampere.",
     .symptoms = "--tf32 requires Ampere or a newer GPU arch",
     .cure = "Drop it.",
     .rule = tf32_on_old_card},
    {.id = "4bit-and-8bit",
     .stage = Stage::load,
     .trigger = "`load_in_4bit` and `load_in_8bit` are both true.",
     .symptoms = "load_in_4bit and load_in_8bit are both True",
     .cure = "Pick one.",
     .rule = both_quantizations},
    {.id = "fp8-needs-ada",
     .stage = Stage::load,
     .trigger =
         "An FP8 checkpoint meets a card that does not compute in FP8, and this transformers does not dequantize it.",
     .versions = "transformers before 5.0",
     .symptoms = "FP8 quantized models is only supported on GPUs with compute capability >= 8.9",
     .cure = "Use transformers 5 and `dequantize`."},
    {.id = "quantization-not-trainable",
     .stage = Stage::trainer,
     .trigger = "The checkpoint stays in FP8 or MXFP4, which Trainer does not train, even through adapters.",
     .symptoms = "but that quantization method do not support training",
     .cure = "Load it with `dequantize`."},
    {.id = "fp32-by-default",
     .stage = Stage::load,
     .severity = Severity::warning,
     .trigger = "No dtype is given, so a 16-bit checkpoint is loaded in fp32.",
     .versions = "transformers before 5.0; trl 0.27 and later, when it loads the model",
     .cure = "Give `dtype`. Under mixed precision, full tuning without FSDP then loses its fp32 master weights.",
     .rule = fp32_by_default},
    {.id = "bnb-optimizer-offload",
     .stage = Stage::optimizer,
     .trigger = "A bitsandbytes optimizer steps parameters that FSDP has offloaded to the CPU.",
     .versions = "bitsandbytes before 0.50",
     .symptoms = "Expected a cuda device, but got: cpu\n"
                 "All input tensors need to be on the same GPU",
     .cure = "Use `adamw_torch`."},
    {.id = "bnb-optimizer-fsdp2",
     .stage = Stage::optimizer,
     .trigger = "A bitsandbytes optimizer steps FSDP2's DTensors. Older releases report an illegal memory access.",
     .symptoms = "does not have a sharding strategy",
     .cure = "Use one of torch's optimizers, or FSDP1."},
    {.id = "adafactor-fsdp2",
     .stage = Stage::optimizer,
     .trigger = "Adafactor keeps plain tensors as state, and meets FSDP2's DTensors.",
     .symptoms = "aten.add_.Tensor got mixed torch.Tensor and DTensor",
     .cure = "Use `adamw_torch`, or FSDP1."},
    {.id = "galore-unknown-optim",
     .stage = Stage::prepare,
     .trigger = "LLaMA-Factory builds GaLore and APOLLO on `optim: adamw_torch`, and from torch 2.8 the default is the "
                "fused AdamW.",
     .symptoms = "NotImplementedError: Unknown optim:",
     .cure = "Set `optim: adamw_torch`.",
     .rule = projection_lacks_optim},
    {.id = "torchao-optimizer-offload",
     .stage = Stage::optimizer,
     .trigger = "torchao's AdamW keeps its learning rate in a tensor, which accelerate moves to the card, while FSDP's "
                "offload leaves the parameters on the host.",
     .versions = "measured with FSDP2, torchao 0.18 and torch 2.11",
     .symptoms = "Unhandled FakeTensor Device Propagation for aten.mul.Tensor",
     .cure = "Use `adamw_torch_fused`, or do not offload.",
     .rule = torchao_on_host},
    {.id = "adagrad-fsdp1",
     .stage = Stage::optimizer,
     .trigger = "Adagrad makes its state from 16-bit parameters, which mixed precision under FSDP1 with "
                "`use_orig_params` then makes fp32.",
     .versions = "measured on the newest stack",
     .symptoms = "Tensors of the same index must be on the same device and the same dtype",
     .clue = "adagrad",
     .cure = "Set `use_orig_params: false`, or load the model in float32."},
    {.id = "adagrad-fsdp2",
     .stage = Stage::optimizer,
     .trigger = "Adagrad makes its state in its constructor, for parameters that FSDP2 then replaces.",
     .symptoms = "KeyError: 'sum'",
     .cure = "Use `adamw_torch`."},
    {.id = "linear-dtypes-differ",
     .stage = Stage::forward,
     .trigger = "Without autocast, a linear layer's input and weight differ in dtype. With QLoRA under FSDP1, PEFT "
                "casts the input to its adapters' fp32, and FSDP casts the adapters to the 4-bit storage's dtype.",
     .symptoms = "expected mat1 and mat2 to have the same dtype",
     .cure = "Turn on `bf16` or `fp16`."},
    {.id = "bnb-8bit-fsdp1-save",
     .stage = Stage::save,
     .trigger = "FSDP1 gathers an 8-bit optimizer's state for a checkpoint, and this bitsandbytes keeps it in a form "
                "that FSDP cannot gather.",
     .versions = "bitsandbytes before 0.49.2",
     .symptoms = "output tensor must have the same type as input tensor",
     .cure = "Use bitsandbytes 0.49.2 or later, or `save_only_model`.",
     .rule = saves_8bit_state_under_fsdp1},
    {.id = "fp16-unscale",
     .stage = Stage::optimizer,
     .trigger = "`fp16` mixed precision with trained parameters that are float16. FSDP1 allows it.",
     .versions = "all; adapters are fp32 from peft 0.12",
     .symptoms = "Attempting to unscale FP16 gradients.",
     .cure = "Load in fp32, keep the adapters in fp32, or use `bf16`."},
    {.id = "fp16-with-bf16-weights",
     .stage = Stage::optimizer,
     .trigger = "`fp16` mixed precision with trained parameters that are bfloat16. transformers 5 loads a bf16 "
                "checkpoint as it is, and TRL makes a quantized model's adapters bf16.",
     .versions = "all; TRL's cast: SFT from 0.26, DPO from 0.29",
     .symptoms = "\"_amp_foreach_non_finite_check_and_unscale_cuda\" not implemented for 'BFloat16'",
     .cure = "Use `bf16`, or cast the trained parameters to fp32 once the trainer is built."},
};

}  // namespace

CheckGroup precision_checks() { return {"Optimizers and precision", precision_rows}; }

}  // namespace memplan
