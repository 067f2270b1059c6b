#pragma once

#include <span>

#include "parallel/fsdp_saving.h"

// Reading a checkpoint under FSDP: accelerate's `load_fsdp_model` and `load_fsdp_optimizer`.

namespace memplan {

void read_fsdp1_weights(const Job& job, Module& root, const FlatOf& flat_of);
// `tensors` are the optimizer's.
void read_fsdp1_optimizer(const Job& job, Module& root, const FlatOf& flat_of, OptimizerState& optimizer,
                          std::span<const Trained> tensors);

void read_fsdp2_weights(const Job& job, std::span<const ShardedParameter* const> members);
void read_fsdp2_optimizer(const Job& job, std::span<const ShardedParameter* const> members, OptimizerState& optimizer,
                          std::span<const Trained> tensors);

}  // namespace memplan
