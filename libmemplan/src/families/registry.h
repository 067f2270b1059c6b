#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/value.h"
#include "spec/architecture.h"

namespace memplan {

struct Family;

// The built-in families, and before them those that a user brought.
class Families {
 public:
  // It hides a later one of its name.
  void add(Family family);

  // Null for one that is not modelled.
  const Family* find(std::string_view model_type) const;
  // The built-in family that was traced, even if one of that name was written by hand. May be null.
  static const Family* find_learned(std::string_view model_type);
  static bool is_only_learned(std::string_view model_type);  // without reading its profile
  bool is_users_own(std::string_view model_type) const { return find_own(model_type) != nullptr; }
  std::vector<std::string> model_types() const;  // sorted

 private:
  const Family* find_own(std::string_view model_type) const;

  std::vector<std::shared_ptr<const Family>> own_;
};

// Reads a parsed config.json. Throws InputError for a bad key, and Unsupported for a family that is not modelled.
Architecture read_architecture(const Value& config, const Families& families);

}  // namespace memplan
