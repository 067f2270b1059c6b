#pragma once

#include "nn/causal_lm.h"
#include "spec/job.h"

namespace memplan {

// All that the script and the trainer's constructor do to a loaded model: upcasts, adapters, freezing, checkpointing.
void prepare_for_training(const Job& job, CausalLm& model);

}  // namespace memplan
