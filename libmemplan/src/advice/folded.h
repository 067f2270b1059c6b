#pragma once

#include "base/bytes.h"
#include "job/job.h"

namespace memplan {

// An estimate's `peak_allocated` and nothing else, many times sooner if the model's layers are all alike. It then
// leaves out the remainders that the allocator does not split off, and so can be a little low.
Bytes folded_peak_allocated(const Job& job);

}  // namespace memplan
