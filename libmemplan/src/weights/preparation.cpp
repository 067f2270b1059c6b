#include "weights/preparation.h"

#include <algorithm>
#include <memory>

#include "base/errors.h"
#include "kernels/unsloth/model.h"
#include "nn/towers.h"
#include "spec/behaviour/adapters.h"
#include "spec/behaviour/faults.h"
#include "spec/behaviour/images.h"
#include "torch/checkpoint_offload.h"
#include "weights/casting.h"
#include "weights/freezing.h"
#include "weights/lora.h"
#include "weights/quantization.h"

namespace memplan {
namespace {

bool is_trained(const Parameter& parameter) { return parameter.trained; }

// prepare_model_for_kbit_training
void prepare_for_kbit_training(const Job& job, CausalLm& model, bool only_norms) {
  for (Parameter* parameter : model.parameters()) parameter->set_trained(false);
  if (job.weights.quantization == Quantization::gptq) return;
  cast_if(model, DType::float32, [&](const Parameter& parameter) {
    return is_half(parameter.value.dtype()) && (!only_norms || is_norm(parameter));
  });
  if (kbit_preparation_empties_cache(job.stack)) model.process().empty_cache();
}

// TRL's peft_module_casting_to_bf16
void narrow_all_but_norms(CausalLm& model) {
  const bool adapters_too = trl_narrows_adapters_with_embeddings(model.process().stack());
  cast_if(model, DType::bfloat16, [&](const Parameter& parameter) {
    if (parameter.category == Category::adapters) return adapters_too;
    const bool at_an_end = parameter.owner->kind() == ModuleKind::embedding || parameter.owner == &model.head();
    return at_an_end && parameter.value.dtype() == DType::float32;
  });
  cast_if(model, DType::float32, is_norm);
}

// How TRL tells that a 4-bit model is about to be sharded.
bool waits_on_host(const Job& job, CausalLm& model) {
  const bool sees_meta = trl_sees_sharded_qlora_on_meta(model.process().stack());
  return job.weights.quantization == Quantization::bnb4 &&
         std::ranges::any_of(model.parameters(), [sees_meta](const Parameter* parameter) {
           const Place place = parameter->value.place();
           return parameter->quantized && !is_card(place) && (sees_meta || place != Place::meta);
         });
}

void narrow_adapters(const Job& job, CausalLm& model) {
  if (trl_narrows_adapters_only_for_bf16(job.stack) && job.training.autocast != DType::bfloat16) return;
  cast_if(model, DType::bfloat16, [&job](const Parameter& parameter) {
    const bool is_magnitude = parameter.owner->name() == "lora_magnitude_vector";
    return parameter.trained && !(is_magnitude && trl_keeps_dora_magnitudes_wide(job.stack));
  });
}

void add_adapters(const Job& job, CausalLm& model, Lora lora) {
  const Stack& stack = job.stack;

  const bool trl_prepares =
      uses_bitsandbytes(job.weights) && !lora.applied_by_script && trainer_does(job, &TrainerTraits::prepares_for_kbit);
  const bool spared =
      trl_prepares && trainer_does(job, &TrainerTraits::spares_sharded_qlora) && waits_on_host(job, model);
  if (trl_prepares && !spared) prepare_for_kbit_training(job, model, trl_upcasts_only_norms(job));

  if (spared && trl_keeps_sharded_adapters_narrow(stack)) lora.autocast_adapter_dtype = false;
  if (!takes_autocast_adapter_dtype(stack)) lora.autocast_adapter_dtype = adapters_are_always_fp32(stack);
  apply_lora(job, model, lora);

  const bool bf16_qlora = job.weights.quantization == Quantization::bnb4 && job.training.autocast == DType::bfloat16;
  if (trl_prepares && !spared && bf16_qlora && trainer_does(job, &TrainerTraits::narrows_embeddings))
    narrow_all_but_norms(model);
  if (uses_bitsandbytes(job.weights) && trl_narrows_adapters(job) && !job.unsloth) narrow_adapters(job, model);
}

void unfreeze_beside_adapters(const Job& job, CausalLm& model) {
  choose_trained_beside_adapters(model, job.lora->unfrozen);
  if (job.parallelism.is_distributed() && std::ranges::none_of(model.parameters(), &Parameter::trained)) {
    throw Unsupported("trainable_modules",
                      "beside an adapter every name starts with `base_model.model.`, so these match nothing; a "
                      "distributed job that trains nothing is not modelled");
  }
}

// With frozen embeddings, a reentrant checkpoint trains nothing without it. The tools see to it, and so does TRL if it
// prepares a quantized model or adds SFT's adapters.
bool enables_input_gradients(const Job& job) {
  if (job.training.checkpoint_options.by_wrapper) return job.training.hooks_input_gradients;
  const bool by_trl = job.lora && !job.lora->applied_by_script &&
                      (job.training.trainer.has_sft_config || uses_bitsandbytes(job.weights));
  const bool by_others = by_trl || uses_tool(job.training);
  return job.training.hooks_input_gradients || (job.training.checkpointing == Checkpointing::reentrant && by_others) ||
         checkpointing_makes_inputs_need_gradient(job.stack) ||
         trainer_does(job, &TrainerTraits::makes_inputs_need_gradient);
}

void hook_towers_inputs(CausalLm& model) {
  if (!input_gradients_reach_towers(model.process().stack())) return;
  for (PartModule* part : called_parts(model)) part->output_requires_grad = part->embeds_input();
}

bool trains_only_layers(CausalLm& model) {
  std::ptrdiff_t outside = std::ranges::count_if(model.parameters(), &Parameter::trained);
  for (Module* layer : model.layers()) outside -= std::ranges::count_if(layer->parameters(), &Parameter::trained);
  return outside == 0;
}

// Its pool fills within the first steps, with buffers that are taken to be as wide as the widest batch's.
std::shared_ptr<OffloadStream> make_offload_stream(const Job& job, CausalLm& model) {
  const CheckpointOptions& options = job.training.checkpoint_options;
  if (options.offload != CheckpointOffload::side_stream) return nullptr;
  auto stream = std::make_shared<OffloadStream>();
  const Scoped label(model.process().label, {model.scope(), Category::activations});
  const Shape input{job.batch.rows, job.batch.length, job.architecture.hidden_size};
  const DType dtype = model.embedding().weight().value.dtype();
  for (std::int64_t i = 0; i < options.pooled_buffers; ++i) {
    stream->pool.push_back(empty(model.process(), input, dtype, Place::pinned, "pooled"));
  }
  return stream;
}

}  // namespace

void prepare_for_training(const Job& job, CausalLm& model) {
  Process& process = model.process();
  if (!job.weights.trained_patterns.empty()) freeze_all_but(model, job.weights.trained_patterns);
  const ToolTraits& tool = job.training.tool;
  if (tool.before_adapters != nullptr) tool.before_adapters(job, model);
  if (job.weights.prepare_for_kbit) prepare_for_kbit_training(job, model, false);
  if (job.weights.upcast_norms) cast_if(model, DType::float32, is_norm);
  if (job.lora) {
    add_adapters(job, model, *job.lora);
  } else if (job.weights.quantization != Quantization::none) {
    process.raise(FaultKind::quantized_without_adapters);
  }
  if (job.lora && !job.lora->unfrozen.empty()) unfreeze_beside_adapters(job, model);
  if (job.lora && job.unsloth) finish_unsloth_adapters(model);
  if (job.weights.upcast_trained) cast_if(model, DType::float32, is_trained);
  if (job.training.checkpointing != Checkpointing::none) {
    model.enable_checkpointing(job.training.checkpointing, job.training.selective_checkpointing,
                               job.training.checkpoint_options, make_offload_stream(job, model));
    model.lacks_input_gradients = job.lora && job.training.checkpointing == Checkpointing::reentrant &&
                                  !enables_input_gradients(job) && trains_only_layers(model);
    model.embedding().output_requires_grad = enables_input_gradients(job) || model.lacks_input_gradients;
  }
  if (job.training.hooks_input_gradients) model.embedding().output_requires_grad = true;
  if (model.embedding().output_requires_grad) hook_towers_inputs(model);
  if (tool.before_training != nullptr) tool.before_training(job, model);
}

}  // namespace memplan
