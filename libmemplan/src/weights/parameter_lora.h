#pragma once

#include "nn/causal_lm.h"
#include "spec/job.h"

// LoRA on plain parameters, such as fused experts: PEFT's ParamWrapper. It builds the whole adapted weight for each
// call, and the backward pass keeps that.
namespace memplan {

// Whether PEFT takes this layer's name for that of a fused parameter, and so leaves the layer itself alone.
bool is_mistaken_for_expert(const Job& job, const Module& layer);

// Adapts what `target_parameters` names, and what PEFT makes of the other targets. Returns whether there was any.
bool adapt_parameters(const Job& job, CausalLm& model, const Lora& lora);

}  // namespace memplan
