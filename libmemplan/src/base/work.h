#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/interruption.h"

// Long work asks whether to stop after each stint, of about a tenth of a millisecond. Counting the stints bounds it
// in a way that does not depend on the machine or its load.
namespace memplan {

inline constexpr std::size_t allocations_in_a_stint = 512;  // walked
inline constexpr std::size_t modules_in_a_stint = 64;       // built, with their weights
inline constexpr std::size_t events_in_a_stint = 4096;      // through an allocator
inline constexpr std::size_t scanned_in_a_stint = 32768;    // events that are only looked at

// For a loop to call with its index.
template <std::size_t Stint>
void pace(std::size_t done) {
  if (done % Stint == 0) [[unlikely]] {
    stop_if_interrupted();
  }
}

// Runs `work`, and gives it up once it has used `stints`, which it counts down. Returns whether it finished.
template <class Work>
bool finishes_within(std::int64_t& stints, const Work& work) {
  try {
    const Interruptible bound(std::nullopt, [&stints] { return --stints < 0; });
    work();
    return true;
  } catch (const Interrupted&) {
    if (stints >= 0) throw;
    return false;
  }
}

}  // namespace memplan
