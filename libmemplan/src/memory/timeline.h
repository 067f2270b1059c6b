#pragma once

#include <vector>

#include "memory/host_ledger.h"
#include "memory/recording.h"
#include "memory/usage.h"
#include "spec/allocator_options.h"

namespace memplan {

// One card and the host over the run, with room to spare, in a few hundred points. Every phase keeps its first and
// last point and its peaks of allocated, reserved and host memory.
std::vector<TimelinePoint> timeline(const Recording& recording, int device, const AllocatorOptions& options,
                                    const HostOverhead& overhead);

// Gives the points of `own` the host memory of another rank, which goes through the same phases.
void replace_host(std::vector<TimelinePoint>& points, const Recording& own, const Recording& other,
                  const HostOverhead& overhead);

}  // namespace memplan
