#pragma once

#include <vector>

#include "advice/explain/explain.h"
#include "advice/explain/known_job.h"
#include "advice/explain/log.h"

namespace memplan {

// One cause for each distinct size that the messages tried to allocate. `job` may be null.
std::vector<Cause> explain_failed_allocations(const std::vector<OomMessage>& messages, const KnownJob* job);

}  // namespace memplan
