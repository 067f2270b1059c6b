#pragma once

#include "estimate/finding.h"
#include "resolve/resolve.h"
#include "spec/fault.h"

namespace memplan {

// What the user would see of a fault that the walk met, and what cures it.
Finding finding_for(const Fault& fault, const ResolvedJob& resolved);

}  // namespace memplan
