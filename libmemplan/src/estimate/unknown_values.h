#pragma once

#include <string>
#include <vector>

#include "resolve/resolve.h"

namespace memplan {

// What bears on memory, but could not be read from a script or command and was not given another way: each setting's
// name, or else the place that sets it. The estimate goes on without them, so it cannot promise that the job fits.
std::vector<std::string> unknown_values(const ResolvedJob& resolved);

}  // namespace memplan
