#pragma once

#include "nn/causal_lm.h"
#include "spec/job.h"
#include "weights/lora_targets.h"

// LoRA on plain parameters, such as fused experts: PEFT's ParamWrapper. It builds the whole adapted weight for each
// call, and the backward pass keeps that.
namespace memplan {

// Whether PEFT takes this layer's name for that of a fused parameter, and so leaves the layer itself alone.
bool is_mistaken_for_expert(const Job& job, const Module& layer);

// Adapts what `target_parameters` names, and what PEFT makes of the other targets. Returns whether there was any.
bool adapt_parameters(const Job& job, CausalLm& model, const Lora& lora, const LoraTargets& modules);

// In such a mixture, PEFT replaces a pattern by the last names of what it matches, which then count in every layer.
Lora as_peft_rewrites_for_experts(const Job& job, CausalLm& model, Lora lora);

}  // namespace memplan
