#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"

namespace memplan {

enum class Severity : std::uint8_t { note, warning, error };

enum class EditKind : std::uint8_t {
  setting,
  code,      // no argument reaches it: the script itself must change
  hardware,  // it describes the machine, which `Plan::hardware` says in words
};

// One changed key, as the user spells it, and where they set it; no source if they did not.
struct Edit {
  std::string key;
  Value value;
  std::string source;
  int line = 0;
  std::string where;  // in words: that place, or where a new key goes
  EditKind kind{};
  std::string text;  // what to write there
};

struct Finding {
  std::string id;
  Severity severity = Severity::warning;
  std::string message;
  std::string symptom;          // the text that the user would see
  Value fix = Value::Object{};  // request keys that cure it
  std::vector<Edit> edits{};    // the same in the user's own files
};

inline std::string_view first_sentence(std::string_view message) {
  const std::size_t stop = message.find(". ");
  return stop == std::string_view::npos ? message : message.substr(0, stop + 1);
}

}  // namespace memplan
