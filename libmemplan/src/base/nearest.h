#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace memplan {

// Insertions, deletions, replacements and swaps of neighbours that turn one word into the other, ignoring letter case.
std::size_t edit_distance(std::string_view a, std::string_view b);

// How unlike `candidate` is to what the user typed; smaller is nearer, and `unrelated` is too far to suggest.
inline constexpr std::size_t unrelated = static_cast<std::size_t>(-1);
std::size_t unlikeness(std::string_view word, std::string_view candidate);

// The first of the candidates nearest to `word`, or an empty string if none is near.
template <class Range>
std::string nearest(std::string_view word, const Range& candidates) {
  std::string best;
  std::size_t least = unrelated;
  for (const auto& candidate : candidates) {
    const std::size_t distance = unlikeness(word, candidate);
    if (distance < least) {
      least = distance;
      best = candidate;
    }
  }
  return best;
}

// "; did you mean 'x'?" to end a message with, or an empty string if no candidate is near.
template <class Range>
std::string did_you_mean(std::string_view word, const Range& candidates) {
  const std::string best = nearest(word, candidates);
  return best.empty() ? best : "; did you mean '" + best + "'?";
}

}  // namespace memplan
