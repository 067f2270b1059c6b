#pragma once

#include "estimate/result.h"
#include "input/catalog/catalog.h"
#include "input/request.h"

namespace memplan {

// The estimate goes on with a default for each value that is unknown. A crash that another such value would spare the
// job is no prediction: this makes the estimate again, with that crash as a warning.
void doubt_crashes(Estimate& result, const Request& request, const Catalog& catalog);

}  // namespace memplan
