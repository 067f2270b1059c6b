#pragma once

#include "memory/recording.h"
#include "spec/allocator_options.h"

namespace memplan {

// What a step can lose to segments that were cut for another batch. The allocator gives back only segments that are
// wholly free.
struct Slack {
  Bytes hole = 0;      // what the peak rises by, if a request finds a free block that is just too short for it
  Bytes stranded = 0;  // a small tensor holds a segment of the step's largest
  Bytes ends = 0;      // left over where the tensors at the step's peak fill a narrower batch's segments
};

Slack slack_of_steps(const Recording& recording, int device, const AllocatorOptions& options);

}  // namespace memplan
