#pragma once

#include <string_view>

namespace memplan {

// The id of a notice about a command's value that is unknown. The job is refused unless a later layer supplies it.
inline constexpr std::string_view unknown_value = "value-unknown";

}  // namespace memplan
