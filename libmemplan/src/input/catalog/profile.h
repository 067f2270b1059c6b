#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "families/family.h"
#include "input/catalog/catalog.h"

namespace memplan {

using Profile = std::variant<ModelProfile, CardProfile, NodeProfile, Family>;

// Reads one profile file, as docs/profiles.md describes it. Throws InputError, naming the file, line and key.
Profile parse_profile(std::string_view json, const std::string& file);

}  // namespace memplan
