#pragma once

#include <string_view>

#include "input/recipes/tool.h"
#include "resolve/resolver.h"

namespace memplan {

// For a tool's rules, which read the keys that have no setting of memplan's.

// Null if the job has no recipe, or that lacks the key.
inline const RecipeKey* recipe_key(const Resolver& resolver, std::string_view name) {
  const Recipe* recipe = resolver.request().recipe();
  return recipe != nullptr ? recipe->find(name) : nullptr;
}

// Null too if the key is off.
inline const RecipeKey* recipe_key_if_on(const Resolver& resolver, std::string_view name) {
  const RecipeKey* key = recipe_key(resolver, name);
  return key != nullptr && !is_off(key->value) ? key : nullptr;
}

}  // namespace memplan
