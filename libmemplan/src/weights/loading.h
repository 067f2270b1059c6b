#pragma once

#include <memory>

#include "nn/causal_lm.h"
#include "spec/job.h"

namespace memplan {

// Reads the checkpoint into a model that has no data yet. With `mapped` it has a device map, whatever the job says.
void load_weights(const Job& job, CausalLm& model, bool mapped);

// `module.to(device)`
void move_to(Module& module, Place place);

}  // namespace memplan
