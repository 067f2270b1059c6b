#pragma once

#include "nn/causal_lm.h"

namespace memplan {

// `get_peft_model`
void apply_lora(CausalLm& model, const Lora& lora);

// `disable_adapter`, and its end.
void enable_adapters(Module& model, bool enabled);

}  // namespace memplan
