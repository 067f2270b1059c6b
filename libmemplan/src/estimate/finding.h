#pragma once

#include <cstdint>
#include <string>
#include <string_view>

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

inline std::string_view first_sentence(std::string_view message) {
  const std::size_t stop = message.find(". ");
  return stop == std::string_view::npos ? message : message.substr(0, stop + 1);
}

}  // namespace memplan
