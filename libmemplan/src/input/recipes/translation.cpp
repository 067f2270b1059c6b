#include "input/recipes/translation.h"

#include <fmt/core.h>

#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "input/settings.h"

namespace memplan {
namespace {

Value coerce_at(const Setting& setting, const Value& value, const RecipeKey& from) {
  try {
    return coerce(setting, value);
  } catch (const InputError& error) {
    throw InputError(from.where() + ": " + error.what());
  }
}

}  // namespace

bool lists_key(std::string_view name, std::string_view list) {
  bool found = false;
  for_each_word(list, ' ', [&](std::string_view word) {
    found = found || word == name || (word.ends_with('*') && name.starts_with(word.substr(0, word.size() - 1)));
  });
  return found;
}

Value Translation::as(const Setting& setting, std::string_view name) const {
  const RecipeKey* key = recipe.find(name);
  return key != nullptr ? coerce_at(setting, key->value, *key) : Value{};
}

bool Translation::is_on(std::string_view name) const { return has(name) && !is_off(recipe.find(name)->value); }

bool Translation::flag(std::string_view name, bool fallback) const {
  const Value value = as({.name = name, .type = Type::boolean}, name);
  return value.is_null() ? fallback : value == Value(true);
}

std::string Translation::choice(std::string_view name, std::string_view choices, std::string_view fallback) const {
  const Value value = as({.name = name, .type = Type::choice, .choices = choices}, name);
  return value.get<std::string>() != nullptr ? *value.get<std::string>() : std::string(fallback);
}

std::vector<std::string> Translation::words(std::string_view name) const {
  return words_in(as({.name = name, .type = Type::list}, name));
}

void Translation::give(std::string_view key, Value value, const RecipeKey& from, Reader reader) {
  // So that a bad value is reported under the user's key.
  const Setting* setting = meaning_of(key).setting;
  if (setting != nullptr && setting->type != Type::file) coerce_at(*setting, value, from);
  value.set_line(from.value.line());
  Layer read = read_layer(Value::Object{{std::string(key), std::move(value)}},
                          {.source = from.source, .folder = recipe.folder, .reader = reader, .null_removes = false},
                          environment);
  for (Entry& entry : read.entries) {
    if (entry.spelling == key) entry.spelling = from.name;
    layer_.entries.push_back(std::move(entry));
  }
  layer_.notices.insert(layer_.notices.end(), read.notices.begin(), read.notices.end());
}

void Translation::give(Key key, std::string_view from) {
  if (const RecipeKey* given = recipe.find(from)) give(key.name(), given->value, *given);
}

void Translation::derive(Key key, Value value, std::string_view from) {
  if (const RecipeKey* given = recipe.find(from)) {
    give(key.name(), std::move(value), *given);
  } else {
    imply(key, std::move(value));
  }
}

void Translation::imply(Key key, Value value, std::string_view why) {
  layer_.entries.push_back({.setting = &key.setting(),
                            .spelling = std::string(key.name()),
                            .value = coerce(key.setting(), value),
                            .source = recipe.source,
                            .implied_by = std::string(recipe.tool->title).append(why)});
}

std::string Translation::where(std::string_view name) const {
  return has(name) ? recipe.find(name)->where() : RecipeKey{std::string(name), {}, recipe.source}.where();
}

void Translation::notice(std::string id, std::string_view name, std::string_view message) {
  layer_.notices.push_back({std::move(id), fmt::format("{}: {}", where(name), message)});
}

void Translation::doubt(std::string id, std::string_view name, std::string_view message) {
  notice(std::move(id), name, message);
  layer_.notices.back().unknown = name;
}

void Translation::reject(std::string_view name, std::string_view why) const {
  throw InputError(fmt::format("{}: {}", where(name), why));
}

void Translation::refuse(std::string_view name, std::string_view what) {
  const RecipeKey* key = recipe.find(name);
  layer_.refusals.add({key != nullptr ? key->name : std::string(name), fmt::format("{} is not modelled", what)},
                      where(name));
}

}  // namespace memplan
