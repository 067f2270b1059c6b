#pragma once

#include <memory>

#include "model/causal_lm.h"

namespace memplan {

// `from_pretrained`
std::unique_ptr<CausalLm> load_model(Process& process);

// `module.to(device)`
void move_to(Module& module, Place place);

}  // namespace memplan
