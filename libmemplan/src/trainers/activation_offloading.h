#pragma once

#include <memory>

#include "nn/causal_lm.h"
#include "spec/job.h"
#include "torch/node.h"

namespace memplan {

// Enters TRL's `OffloadActivations`, for one batch. `calls_head`: the loss calls the head, whose inputs are spared.
std::unique_ptr<Stash> start_offloading(const Job& job, CausalLm& model, bool calls_head);

}  // namespace memplan
