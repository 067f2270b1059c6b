#pragma once

#include "advice/plan/draft.h"

namespace memplan {

// The least harmful sets of levers, of kinds up to `worst_kind`, that make the job fit, with the cures of its crashes.
Plans search_plans(const Draft& start, PlanKind worst_kind, std::size_t most_plans);

}  // namespace memplan
