#pragma once

#include <cstddef>
#include <optional>

#include "memory/recording.h"

namespace memplan {

// How long a recording was at some moment.
struct Position {
  std::size_t events = 0;
  std::size_t allocations = 0;
};

struct Stretch {
  Position begin;
  Position end;
};

inline Position end_of(const Recording& recording) { return {recording.events.size(), recording.allocations.size()}; }

// Whether all that the stretch allocates ends within it, and nothing else does.
bool is_self_contained(const Recording& recording, const Stretch& stretch);

// Appends a stretch of `source`, which may be `target` itself, as if it had been walked again. What it frees of older
// allocations must stand as far back in the target, and be alike; otherwise nothing is appended and it returns false.
bool append_stretch(Recording& target, const Recording& source, const Stretch& stretch);

// Whether two recordings do the same to every card, whatever they do on the host.
bool same_on_cards(const Recording& first, const Recording& second);
// For two that do: where `second` has this event of `first`'s, which concerns a card.
std::size_t same_event_in(const Recording& second, const Recording& first, std::size_t event);

// The recording as it would be if no block waited for another stream. Nothing if no block waits.
std::optional<Recording> with_prompt_frees(const Recording& recording);

}  // namespace memplan
