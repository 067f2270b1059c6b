#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "memory/pinned_allocator.h"
#include "memory/recording.h"
#include "memory/usage.h"
#include "spec/allocator_options.h"

namespace memplan {

// What the host holds for a process, beside the tensors that the walk puts there.
struct HostOverhead {
  Bytes at_start = 0;
  std::array<Bytes, 4> growth{};   // at each Milestone, the first time
  Bytes managed_room = unlimited;  // managed memory stays on the card up to here; the rest is paged out to the host
  Bytes least_mapped_block = 0;    // malloc takes smaller ones from its heap
};

// One process's private memory as its events go by. Mapped, untouched and meta tensors hold none.
class HostLedger {
 public:
  HostLedger(const Recording& recording, const HostOverhead& overhead);

  // Returns whether the event can have changed the phase or the bytes.
  bool apply(Event event);

  Phase phase() const { return phase_; }
  Bytes bytes() const;
  HostParts parts() const;
  Bytes pinned() const { return pinned_.held(); }
  Bytes rewritten() const { return rewritten_; }
  Bytes managed() const { return managed_; }

 private:
  const Recording& recording_;
  HostOverhead overhead_;
  Phase phase_ = Phase::load;
  Bytes libraries_;
  Bytes pageable_ = 0;
  CategoryBytes tensors_{};  // pageable or pinned
  Bytes rewritten_ = 0;
  Bytes small_weights_ = 0;
  Bytes heap_ = 0;
  Bytes managed_ = 0;
  PinnedAllocator pinned_;
};

using PhaseBytes = std::array<Bytes, phase_names.size()>;

HostUsage host_usage(const Recording& recording, const HostOverhead& overhead);

// The first event after which the process holds more than is allowed in that phase.
std::optional<std::size_t> first_event_over(const Recording& recording, const HostOverhead& overhead,
                                            const PhaseBytes& allowed);

}  // namespace memplan
