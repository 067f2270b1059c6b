#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"

namespace memplan {

// Reads UTF-8 JSON as people write it: comments, trailing commas, and Python's True, False, None, NaN and Infinity.
// NaN becomes the text "NaN", which no number's reader takes; as null, it would unset its key.
// An object's member has the line of its key. Throws InputError, as "source:line: what is wrong"; that includes a key
// given twice with two values. A key repeated with one value adds a line to `warnings`.
Value parse_json(std::string_view text, const std::string& source, std::vector<std::string>* warnings = nullptr);

// A member of the object in `text` as it is written, but strict and on one line. The rest of the object need not be
// valid. Empty if there is no such member, or if it is not JSON itself.
std::string json_member_text(std::string_view text, const std::string& key);

// One line of JSON, or with `indent` spaces a level. Bytes that are not UTF-8 become U+FFFD.
std::string to_json(const Value& value, int indent = 0);

// A string as it is, and any other value as JSON.
inline std::string plain_text(const Value& value) {
  const auto* text = value.get<std::string>();
  return text != nullptr ? *text : to_json(value);
}

}  // namespace memplan
