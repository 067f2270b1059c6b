#pragma once

#include "nn/causal_lm.h"
#include "spec/lora.h"

namespace memplan {

// PEFT's `trainable_token_indices`. A head that is tied to the embedding shares its rows.
void add_trainable_tokens(CausalLm& model, const Lora& lora);

}  // namespace memplan
