#pragma once

#include <string>

#include "base/value.h"

namespace memplan {

// Calls `visit(path, value)` for each value in nested objects, with the keys that lead to it joined by dots.
template <class Visit>
void for_each_leaf(const Value& value, const std::string& path, const Visit& visit) {
  const auto* members = value.get<Value::Object>();
  if (members == nullptr) return visit(path, value);
  for (const auto& [key, member] : *members) for_each_leaf(member, path.empty() ? key : path + '.' + key, visit);
}

}  // namespace memplan
