#pragma once

#include <string_view>

namespace memplan {

// The id of a notice about a script's value that is unknown or bad. It is an error unless a later layer supplies it.
inline constexpr std::string_view unknown_value = "value-unknown";
// The id of a notice about a script that trains without a Trainer. It is a refusal unless a later layer names one.
inline constexpr std::string_view foreign_script = "script-foreign";

}  // namespace memplan
