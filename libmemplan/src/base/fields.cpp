#include "base/fields.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "base/nearest.h"
#include "base/text.h"

namespace memplan {

void Fields::allow(const std::vector<std::string_view>& keys) const {
  for (const auto& [key, value] : members()) {
    if (std::ranges::count(keys, key) == 0) fail(key, "is unknown" + did_you_mean(key, keys));
  }
}

const Value& Fields::value(std::string_view key) const {
  if (!has(key)) fail(key, "is missing");
  return *object_.find(key);
}

double Fields::number(std::string_view key) const {
  const auto* whole = value(key).get<std::int64_t>();
  return whole != nullptr ? static_cast<double>(*whole) : get<double>(key, "a number");
}

std::int64_t Fields::count(std::string_view key, std::int64_t most, std::int64_t least) const {
  const std::int64_t whole = get<std::int64_t>(key, "a whole number");
  if (whole < least || whole > most) fail(key, fmt::format("must be from {} to {}", least, most));
  return whole;
}

const std::string& Fields::text(std::string_view key) const {
  const auto& content = get<std::string>(key, "text");
  if (content.empty()) fail(key, "is empty");
  return content;
}

std::vector<std::string> Fields::names(std::string_view key) const {
  std::vector<std::string> found;
  for (const Value& name : get<Value::Array>(key, "a list of names")) {
    if (name.get<std::string>() == nullptr) fail(key, "must be a list of names");
    found.push_back(*name.get<std::string>());
  }
  return found;
}

Fields Fields::object(std::string_view key) const {
  get<Value::Object>(key, "an object");
  return {value(key), file_, fmt::format("{}{}.", prefix_, key)};
}

void Fields::fail(std::string_view key, const std::string& what) const {
  const int line = has(key) ? object_.find(key)->line() : prefix_.empty() ? 0 : object_.line();
  throw InputError(fmt::format("{}: the profile's {} {}", place(file_, line), quote(prefix_ + std::string(key)), what));
}

void Fields::fail_to_choose(std::string_view key, std::string_view word, const std::vector<std::string>& known) const {
  fail(key, fmt::format("has {}, which is not one of {}", quote(word), join(known, ", ")));
}

}  // namespace memplan
