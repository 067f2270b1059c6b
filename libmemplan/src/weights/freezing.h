#pragma once

#include <string>
#include <vector>

#include "nn/module.h"

namespace memplan {

// Freezes each parameter in whose name no pattern is found, as by Python's `re.search`.
void freeze_all_but(Module& model, const std::vector<std::string>& patterns);
// The same once PEFT has renamed the parameters. What matches is trained even if PEFT froze it.
void choose_trained_beside_adapters(Module& model, const std::vector<std::string>& patterns);

}  // namespace memplan
