#pragma once

#include <memory>

#include "nn/causal_lm.h"

namespace memplan {

// `from_pretrained`. With `mapped` it is given a device map, whatever the job says.
std::unique_ptr<CausalLm> load_model(Process& process, bool mapped = false);

// `module.to(device)`
void move_to(Module& module, Place place);

}  // namespace memplan
