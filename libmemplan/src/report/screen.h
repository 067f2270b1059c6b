#pragma once

#include <string>

#include "estimate/result.h"

namespace memplan::report {

// One screen, verdict first.
std::string estimate_text(const Estimate& estimate);
// The same, and then the largest tensors, why each assumption was made, and where each setting came from.
std::string detailed_text(const Estimate& estimate);
std::string finding_text(const Finding& finding);

}  // namespace memplan::report
