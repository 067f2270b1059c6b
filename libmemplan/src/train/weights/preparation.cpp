#include "train/weights/preparation.h"

#include "base/errors.h"
#include "train/weights/lora.h"

namespace memplan {
namespace {

void cast_trained(CausalLm& model, DType dtype) {
  for (Parameter* parameter : model.parameters()) {
    if (parameter->trained) parameter->move(result_place(parameter->value.place()), dtype);
  }
}

}  // namespace

void prepare_for_training(CausalLm& model) {
  Process& process = model.process();
  const Job& job = process.job();
  const bool quantized = job.weights.quantization != Quantization::none;
  if (!job.weights.trained_patterns.empty() || job.weights.upcast_norms || job.weights.upcast_trained) {
    throw Unsupported("trainable_modules, and a tool's upcasts, are not modelled");
  }
  if (job.weights.prepare_for_kbit) prepare_for_kbit_training(model);
  if (job.lora) apply_lora(model, *job.lora);
  if (quantized && !job.lora) process.raise(FaultKind::quantized_without_adapters);
  if (quantized && job.training.trainer != TrainerKind::transformers) cast_trained(model, DType::bfloat16);
  if (job.training.checkpointing != Checkpointing::none) {
    model.enable_checkpointing(job.training.checkpointing);
    model.embedding().output_requires_grad = true;
  }
}

}  // namespace memplan
