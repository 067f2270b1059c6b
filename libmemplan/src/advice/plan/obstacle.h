#pragma once

#include "advice/plan/plan.h"

namespace memplan {

inline bool is_memory_failure(const Finding& finding) { return finding.id == "gpu-oom" || finding.id == "host-oom"; }

// The answer if nothing fits: what stops the nearest plan, and by how much.
Plans no_plan(Plan nearest);

}  // namespace memplan
