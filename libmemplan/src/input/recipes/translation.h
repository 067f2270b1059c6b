#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "input/recipes/tool.h"
#include "input/setting_table.h"

namespace memplan {

// `list` has spaces between its keys. One that ends in a star stands for all that start like it.
bool lists_key(std::string_view name, std::string_view list);

// What a tool's `translate` works with: the user's keys, and the layer that they become.
class Translation {
 public:
  Translation(const Recipe& recipe, const Environment& environment) : recipe(recipe), environment(environment) {}

  const Recipe& recipe;
  const Environment& environment;

  bool has(std::string_view name) const { return recipe.find(name) != nullptr; }
  bool is_on(std::string_view name) const;
  // These check the value's type. A key that is missing is the fallback, or empty.
  bool flag(std::string_view name, bool fallback = false) const;
  std::string choice(std::string_view name, std::string_view choices, std::string_view fallback = {}) const;
  std::vector<std::string> words(std::string_view name) const;

  // Gives memplan's `key` this value, or that of `from`, in the place and spelling of `from`.
  void give(std::string_view key, Value value, const RecipeKey& from, Reader reader = Reader::any);
  void give(Key key, std::string_view from);
  // The same if the user gave `from`; or else the value is the tool's default.
  void derive(Key key, Value value, std::string_view from);
  // The value yields to any that is given. `why` follows the tool's name.
  void imply(Key key, Value value, std::string_view why = "'s default");

  void notice(std::string id, std::string_view name, std::string_view message);
  // A notice that the key's effect is unknown, so that the job is not said to fit.
  void doubt(std::string id, std::string_view name, std::string_view message);
  [[noreturn]] void reject(std::string_view name, std::string_view why) const;
  // It returns, so that the other keys are read too.
  void refuse(std::string_view name, std::string_view what);
  const Refusals& refusals() const { return layer_.refusals; }

  Layer take() { return std::move(layer_); }

 private:
  std::string where(std::string_view name) const;
  Value as(const Setting& setting, std::string_view name) const;

  Layer layer_;
};

}  // namespace memplan
