#pragma once

#include <algorithm>
#include <array>

#include "spec/stack.h"

// Which releases were current together, and which are known at all.
namespace memplan {

// The latest releases on PyPI in mid-April 2023 and at the end of each half year since, in the order of Stack's
// members; then the newest measured stack. Liger's first release stands in for it before it existed, and
// transformers 4.41 for 4.42, which had only the last days of its half year.
inline constexpr std::array periods = std::to_array<Stack>({
    {{2, 0, 0}, {4, 28, 1}, {0, 18, 0}, {0, 2, 0}, {0, 4, 1}, {0, 38, 1}, {0, 1, 0}, {1, 0, 1}, {0, 9, 0}},
    {{2, 0, 1}, {4, 30, 2}, {0, 20, 3}, {0, 3, 0}, {0, 4, 6}, {0, 39, 1}, {0, 1, 0}, {1, 0, 7}, {0, 9, 5}},
    {{2, 1, 2}, {4, 36, 2}, {0, 25, 0}, {0, 7, 1}, {0, 7, 7}, {0, 41, 3}, {0, 1, 0}, {2, 4, 2}, {0, 12, 6}},
    {{2, 3, 1}, {4, 41, 2}, {0, 31, 0}, {0, 11, 1}, {0, 9, 4}, {0, 43, 1}, {0, 1, 0}, {2, 5, 9}, {0, 14, 4}},
    {{2, 5, 1}, {4, 47, 1}, {1, 2, 1}, {0, 14, 0}, {0, 13, 0}, {0, 45, 0}, {0, 5, 2}, {2, 7, 2}, {0, 16, 2}},
    {{2, 7, 1}, {4, 53, 0}, {1, 8, 1}, {0, 15, 2}, {0, 19, 0}, {0, 46, 0}, {0, 5, 10}, {2, 8, 0}, {0, 17, 1}},
    {{2, 9, 1}, {4, 57, 3}, {1, 12, 0}, {0, 18, 0}, {0, 26, 2}, {0, 49, 0}, {0, 6, 4}, {2, 8, 3}, {0, 18, 3}},
    {{2, 12, 1}, {5, 12, 1}, {1, 14, 0}, {0, 19, 1}, {1, 7, 0}, {0, 49, 2}, {0, 8, 0}, {2, 8, 3}, {0, 19, 2}},
    {},
});

using Library = Version Stack::*;

constexpr Version minor_release(Version version) { return {version.major, version.minor}; }

// The period in which this release of the library came out.
inline const Stack& period_of(Library library, Version version) {
  if (minor_release(version) == minor_release(periods.back().*library)) return periods.back();
  return *std::find_if(periods.begin(), periods.end() - 1,
                       [&](const Stack& period) { return minor_release(period.*library) >= minor_release(version); });
}

// The newest release before `past`, with its last known patch. The periods tell where a major version ended.
inline Version newest_before(Library library, Version past) {
  if (Stack{}.*library < past) return Stack{}.*library;
  if (past.patch > 0) return {past.major, past.minor, past.patch - 1};
  Version newest = past.minor > 0 ? Version{past.major, past.minor - 1} : Version{};
  for (const Stack& period : periods) {
    if (period.*library < past) newest = std::max(newest, period.*library);
  }
  return newest;
}

// `version` itself, or the oldest or newest known release if it lies outside them. A later patch counts as known.
inline Version nearest_known(Library library, Version version) {
  Version newest;
  for (const Stack& period : periods) newest = std::max(newest, period.*library);
  if (minor_release(version) > minor_release(newest)) return newest;
  const Version oldest = periods.front().*library;
  return minor_release(version) < minor_release(oldest) ? oldest : version;
}

}  // namespace memplan
