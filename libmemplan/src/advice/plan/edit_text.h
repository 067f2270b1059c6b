#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "estimate/finding.h"
#include "spec/job.h"

namespace memplan {

// The language of the place where an edit is made.
enum class Medium : std::uint8_t { yaml, json, python, flags, launch_command };

// What the user writes there. `name` is memplan's for the edit's key.
std::string text_of(const Edit& edit, std::string_view name, Medium medium);

// The same for a script that loads its model with Unsloth, if that has a keyword of its own. `job` is the edited one.
std::optional<std::string> text_for_unsloth(const Edit& edit, std::string_view name, const Job& job);

}  // namespace memplan
