#pragma once

#include "nn/blocks.h"
#include "nn/causal_lm.h"

namespace memplan {

// Unsloth replaces whole layers, and so is no KernelLibrary: these stand in for the blocks of a Llama-like family.
Blocks unsloth_blocks();

// What its `get_peft_model` does once the adapters are added.
void finish_unsloth_adapters(CausalLm& model);

}  // namespace memplan
