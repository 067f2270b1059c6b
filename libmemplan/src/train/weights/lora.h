#pragma once

#include "model/causal_lm.h"

namespace memplan {

// `get_peft_model`
void apply_lora(CausalLm& model, const Lora& lora);

// `disable_adapter`, and its end.
void enable_adapters(Module& model, bool enabled);

// `prepare_model_for_kbit_training`
void prepare_for_kbit_training(CausalLm& model);

}  // namespace memplan
