#pragma once

#include <vector>

#include "estimate/result.h"
#include "memory/card_ledger.h"

// How much room a card needs beyond the least on which its walk finishes.
namespace memplan {

// What the job's allocator may reserve.
Limit limit_of(const Job& job);
// Whether a reported rank fails whatever the allocator does, which is quicker to tell than how it fails.
bool tensors_overflow(const Job& job, const std::vector<RankWalk>& walks);

// The allocator's limits, without the stated error. Neither depends on the card's size.
struct SafeLimits {
  Bytes least = 0;        // below it, some rare order of uneven batches fails, though a replay may not meet it
  Bytes recommended = 0;  // from here up nothing needs to be replayed
};
SafeLimits safe_limits(const Job& job, const CardUsage& card, const Recording& recording);

// Whether the batches differ in width, in an order that is not known.
inline bool is_uneven(const Job& job) { return !job.batch.alike && job.batch.widths.empty(); }

// Why a card on which the walk finishes may still be too small, whatever the rows' lengths.
Squeeze squeeze_on(const Job& job, const CardUsage& card, const Recording& recording, CardLedger& ledger, Limit limit);

}  // namespace memplan
