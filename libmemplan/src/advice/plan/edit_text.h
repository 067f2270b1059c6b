#pragma once

#include <string>
#include <string_view>

#include "estimate/finding.h"

namespace memplan {

// The language of the place where an edit is made.
enum class Medium : std::uint8_t { yaml, json, python, flags, launch_command };

// What the user writes there. `name` is memplan's for the edit's key.
std::string text_of(const Edit& edit, std::string_view name, Medium medium);

}  // namespace memplan
