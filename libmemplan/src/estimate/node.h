#pragma once

#include <vector>

#include "estimate/result.h"
#include "memory/host_ledger.h"

namespace memplan {

// What the first node's host holds in each phase: its ranks, with NCCL and the data loaders' workers.
// Ranks wait for each other between phases but not within one, so their peaks in a phase can coincide.
PhaseBytes node_by_phase(const Job& job, const std::vector<RankUsage>& ranks);

}  // namespace memplan
