#pragma once

#include <cstddef>

#include "advice/plan/draft.h"

namespace memplan {

// Adds, in their place by kind, the plans in which other releases of the libraries cure the job.
void add_release_plans(const Draft& start, const Estimate& now, std::size_t most_plans, Plans& found);

}  // namespace memplan
