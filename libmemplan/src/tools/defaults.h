#pragma once

#include <string_view>

#include "resolve/resolver.h"

namespace memplan {

// Defaults that several tools have, each for a setting that the user has not given.

// For ToolRules::decides: the keys that `default_reentrant` and `load_on_own_card` decide.
bool is_shared_default(const Resolver& resolver, Key key);
void default_reentrant(Resolver& resolver, bool reentrant, const char* why);
void default_allocator(Resolver& resolver, std::string_view options, const char* why);
void load_on_own_card(Resolver& resolver);

}  // namespace memplan
