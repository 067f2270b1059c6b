#pragma once

#include <vector>

#include "nn/causal_lm.h"
#include "spec/job.h"

namespace memplan {

// The modules below the root that FSDP makes units of, children before their parents.
std::vector<Module*> modules_to_wrap(const Job& job, CausalLm& model);

// The parameters at or below `module` that belong to no unit made before.
std::vector<Parameter*> unclaimed_parameters(Module& module);

}  // namespace memplan
