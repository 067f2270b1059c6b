#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace memplan {

// The two parts of "A100-80GB MIG 3g.40gb", "a100_3g.40gb" or "nvidia.com/mig-3g.40gb".
struct SliceName {
  std::string card;   // as written; empty if the name does not tell
  std::string slice;  // as profiles have it: "3g.40gb"
  Bytes nominal = 0;  // the size in its name, which is more than it has
};

// Nothing if the name is no MIG slice's.
std::optional<SliceName> parse_slice_name(std::string_view name);

inline std::string name_of_slice(const std::string& card, const std::string& slice) { return card + " MIG " + slice; }

}  // namespace memplan
