#pragma once

#include <compare>

namespace memplan {

// A library's release: compare as in `stack.torch >= Version{2, 4}`.
struct Version {
  int major = 0;
  int minor = 0;
  int patch = 0;

  friend constexpr auto operator<=>(const Version&, const Version&) = default;
};

}  // namespace memplan
