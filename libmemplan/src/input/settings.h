#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "input/request.h"
#include "input/setting_table.h"

namespace memplan {

// The values in force once a request's layers are laid over each other. It points into the request.
class Settings {
 public:
  explicit Settings(const Request& request);

  // Every entry that was not removed, earliest first. A later one for the same setting overrides it.
  const std::vector<const Entry*>& entries() const { return entries_; }
  const Entry* find(Key key) const { return in_force_[key.index()]; }
  // The last entry that is meant for this reader, or for any.
  const Entry* find(Key key, Reader reader) const;
  bool has(Key key) const { return find(key) != nullptr; }

  // The value given, or else the declared default; false, zero or empty if there is neither.
  const Value& value(Key key) const { return has(key) ? find(key)->value : default_of(key.setting()); }
  bool flag(Key key) const { return typed<bool>(key).value_or(false); }
  std::int64_t integer(Key key) const { return typed<std::int64_t>(key).value_or(0); }
  double number(Key key) const { return typed<double>(key).value_or(0); }
  std::string_view text(Key key) const;
  std::vector<std::string> words(Key key) const;

  // The value given, unless it is a word such as "auto".
  template <class T>
  std::optional<T> given(Key key) const {
    const T* content = has(key) ? find(key)->value.get<T>() : nullptr;
    return content != nullptr ? std::optional(*content) : std::nullopt;
  }

  bool uses_deepspeed() const { return uses_deepspeed_; }
  const Environment& environment() const { return environment_; }  // the request's

 private:
  template <class T>
  std::optional<T> typed(Key key) const {
    if (const std::optional<T> content = given<T>(key)) return content;
    const T* fallback = default_of(key.setting()).get<T>();
    return fallback != nullptr ? std::optional(*fallback) : std::nullopt;
  }

  Environment environment_;
  std::vector<const Entry*> entries_;
  std::array<const Entry*, declared_settings.size()> in_force_{};
  bool uses_deepspeed_ = false;
};

std::vector<std::string> words_in(const Value& list);

}  // namespace memplan
