#pragma once

#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "base/version.h"

namespace memplan {

// The numbers that a text starts with, as in "2.3.1+cu121".
Version parse_version(std::string_view text);
std::string to_text(Version version);

struct VersionRange {
  Version least;
  Version past;  // the first that is too new

  constexpr bool empty() const { return past <= least; }
  constexpr bool contains(Version version) const { return least <= version && version < past; }
};

constexpr VersionRange since(Version least) { return {least, {std::numeric_limits<int>::max()}}; }
constexpr VersionRange before(Version past) { return {{}, past}; }
inline constexpr VersionRange always = since({});
inline constexpr VersionRange never = {};

// Reads ">=2.0,<2.2". Nothing if there is no upper bound, or if no release is within it.
std::optional<VersionRange> parse_version_range(std::string_view text);

}  // namespace memplan
