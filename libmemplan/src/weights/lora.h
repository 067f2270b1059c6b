#pragma once

#include "nn/causal_lm.h"
#include "spec/job.h"

namespace memplan {

// `get_peft_model`
void apply_lora(const Job& job, CausalLm& model, const Lora& lora);

// `disable_adapter`, and its end.
void enable_adapters(Module& model, bool enabled);

}  // namespace memplan
