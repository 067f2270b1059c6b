#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/phase.h"
#include "base/work.h"
#include "memory/allocations.h"

namespace memplan {

enum class EventKind : std::uint8_t {
  allocate,
  free,
  // A free of a block that other streams used (record_stream): allocated falls, but the block waits for `release`.
  free_later,
  release,
  empty_cache,
  phase,         // `operand` is the Phase that begins
  milestone,     // `operand` is a Milestone
  batch_begins,  // the first event of a micro-batch; `operand` is its optimizer step, from 0
};

// Moments at which a process's own host memory grows, apart from its tensors.
enum class Milestone : std::uint8_t { cuda_initialized, first_forward, first_backward, first_optimizer_step };

struct Event {
  EventKind kind : 4;
  std::uint32_t operand : 28;  // an AllocationId, unless the kind says otherwise
};

// All that one process does to memory, in order. The walk writes it, and knows nothing of allocators.
struct Recording {
  std::vector<Event> events;
  Allocations allocations;
  std::vector<std::string> scopes;  // module paths; scopes[0] is empty
  int cards = 1;
  bool uses_cudnn_attention = false;
  // A few libraries ask how large the card is. On one of this size or more they all go the same way.
  Bytes ample_card = 0;
  bool went_otherwise = false;
};

// A loop over the events that can be interrupted.
template <std::size_t Stint, class Visit>
void for_each_event(const Recording& recording, const Visit& visit) {
  const std::span<const Event> events = recording.events;
  for (std::size_t first = 0; first < events.size(); first += Stint) {
    if (first > 0) stop_if_interrupted();
    for (const Event event : events.subspan(first, std::min(Stint, events.size() - first))) visit(event);
  }
}

}  // namespace memplan
