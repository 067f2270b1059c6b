#pragma once

#include <memory>
#include <vector>

#include "nn/causal_lm.h"
#include "spec/job.h"
#include "torch/node.h"

namespace memplan {

// What the offloader keeps from batch to batch. Once a saved tensor is never asked for, an older TRL takes every later
// backward pass for part of the first, and frees nothing that it fetches.
struct Offloaded {
  bool stuck = false;
  std::vector<Tensor> leaked;
};

// Enters TRL's `OffloadActivations`, for one batch. `calls_head`: the loss calls the head, whose inputs are spared.
std::unique_ptr<Stash> start_offloading(const Job& job, CausalLm& model, bool calls_head, Offloaded& kept);

}  // namespace memplan
