#pragma once

#include <functional>
#include <span>

#include "optim/optimizer.h"
#include "parallel/flat_parameter.h"
#include "parallel/shard_group.h"

// What Trainer's checkpoint does under FSDP: the model for `from_pretrained` if the state dict is a full one; then,
// unless `save_only_model`, the model again and the optimizer, in FSDP's own format.

namespace memplan {

// A module's flat parameter, or null.
using FlatOf = std::function<const FlatParameter*(const Module&)>;

void save_fsdp1(const Job& job, Module& root, const FlatOf& flat_of, const OptimizerState& optimizer,
                const Saving& saving);
void take_full_state_dict(const Job& job, Module& root, const FlatOf& flat_of);

// `entries` are the state dict's, a tied weight twice.
void save_fsdp2(const Job& job, std::span<const ShardedParameter* const> entries, const OptimizerState& optimizer,
                const Saving& saving);

}  // namespace memplan
