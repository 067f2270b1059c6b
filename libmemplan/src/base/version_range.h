#pragma once

#include <optional>
#include <string_view>

#include "base/version.h"

namespace memplan {

// The numbers that a text starts with, as in "2.3.1+cu121".
Version parse_version(std::string_view text);

// The releases that a requirement with an upper bound allows.
struct VersionRange {
  Version least;
  Version past;  // the first that is too new
};

// Reads ">=2.0,<2.2". Nothing if there is no upper bound, or if no release is within it.
std::optional<VersionRange> parse_version_range(std::string_view text);

}  // namespace memplan
