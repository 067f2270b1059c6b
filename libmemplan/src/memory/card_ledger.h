#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "memory/caching_allocator.h"
#include "memory/recording.h"
#include "memory/replay.h"
#include "memory/usage.h"

namespace memplan {

// What a recording does to one card. Replays under different limits agree up to the first segment that one of them is
// refused, so the ledger saves the allocator at the start of each phase and resumes from the last state that holds.
class CardLedger {
 public:
  CardLedger(const Recording& recording, int device, const AllocatorOptions& options, Limit limit = {});

  // The peaks with room to spare; `failed_allocation` under the limit; and a `least_limit` that is above the limit
  // exactly if the run fails there. No timeline.
  // The search for it starts at `sibling`'s, another rank's card, if that holds as much at its peak.
  CardUsage usage(const CardUsage* sibling = nullptr);
  // The allocation that fails if the allocator may reserve only `limit`.
  std::optional<FailedAllocation> failure_under(Bytes limit);
  // The next limit above `failing` under which the run finishes. `usage` is this card's.
  Bytes limit_above(Bytes failing, const CardUsage& usage);

 private:
  struct SavedState {
    CachingAllocator allocator;
    std::size_t event = 0;  // the next to apply
  };

  void save(const CachingAllocator& allocator, std::size_t event);
  CardUsage measure_peaks();
  std::vector<TensorInfo> largest_alive_after(std::size_t event) const;
  Bytes finishing_limit_from(Bytes limit);
  // Leaves the state at which the replay finished or failed as the last saved one. Returns the events replayed.
  std::size_t replay_under(Bytes limit, bool elastic);

  const Recording& recording_;
  int device_;
  AllocatorOptions options_;
  Limit limit_;
  CardReplay replay_;
  std::vector<SavedState> saved_;  // along the latest replay, for which alone replay_'s blocks are right
};

}  // namespace memplan
