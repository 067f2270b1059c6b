#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/value.h"

namespace memplan {

class Families;

// Typed, bounded access to a model's config. A key that is missing or null gives the fallback.
class ConfigReader {
 public:
  ConfigReader(const Value& config, const Families& families);

  const Families& families() const { return *families_; }  // for a wrapper's language model

  // The object under `key`, such as text_config; an empty one if it is missing. Its errors name the whole path.
  ConfigReader nested(std::string_view key) const;

  const Value* member(std::string_view key) const;  // as it stands; null if it is missing
  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool is_set(std::string_view key) const;   // present, and not null, false or 0
  bool is_null(std::string_view key) const;  // present, and null
  std::int64_t size(std::string_view key, std::int64_t fallback, std::int64_t most) const;  // at least 1
  std::int64_t count(std::string_view key, std::int64_t fallback) const;                    // at least 0
  double number(std::string_view key, double fallback) const;
  double fraction(std::string_view key, double fallback) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::string_view fallback) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::vector<std::int64_t> counts(std::string_view key) const;
  std::int64_t length(std::string_view key) const;  // of a list of at most 2048 items; 0 for anything but a list
  std::optional<DType> dtype() const;

  [[noreturn]] void reject(std::string_view key, std::string_view problem) const;
  [[noreturn]] void refuse(std::string_view key) const;

 private:
  ConfigReader(const Value* config, const Families& families, std::string prefix);

  const Value* find(std::string_view key) const;
  std::int64_t integer(std::string_view key, std::int64_t fallback, std::int64_t least, std::int64_t most) const;
  std::string locate(std::string_view key) const;

  const Value* config_;  // may be null
  const Families* families_;
  std::string prefix_;
};

}  // namespace memplan
