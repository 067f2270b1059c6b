#include "base/value.h"

namespace memplan {

const Value* Value::find(std::string_view key) const {
  if (const auto* object = get<Object>()) {
    for (const auto& [name, value] : *object) {
      if (name == key) return &value;
    }
  }
  return nullptr;
}

Value& Value::operator[](std::string_view key) {
  if (get<Object>() == nullptr) data_ = Object{};
  auto& object = std::get<Object>(data_);
  for (auto& [name, value] : object) {
    if (name == key) return value;
  }
  return object.emplace_back(std::string(key), Value{}).second;
}

}  // namespace memplan
