#pragma once

#include "base/bytes.h"
#include "spec/job.h"

namespace memplan {

// What a node's ranks may hold in /dev/shm at once. It errs high.
Bytes shared_memory_needed(const Job& job);

}  // namespace memplan
