#pragma once

#include <cstdint>
#include <string>

#include "base/value.h"

namespace memplan {

enum class Severity : std::uint8_t { note, warning, error };

struct Finding {
  std::string id;
  Severity severity = Severity::warning;
  std::string message;
  std::string symptom;          // the text that the user would see
  Value fix = Value::Object{};  // request keys that cure it
};

}  // namespace memplan
