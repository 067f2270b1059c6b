// Writes straight from a Value: going through nlohmann's tree would copy every result once more.
#include <fmt/core.h>

#include <cmath>

#include "base/json.h"

namespace memplan {
namespace {

// The bytes in the multi-byte character that starts `text`, or 0 if it is not well-formed UTF-8.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const std::size_t length = lead < 0xC2 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : lead < 0xF5 ? 4 : 0;
  if (length == 0 || length > text.size()) return 0;
  char32_t code = lead & (0x7F >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3F);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF) ? 0 : length;
}

void write_string(std::string& out, std::string_view text) {
  out += '"';
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto c = static_cast<unsigned char>(text[at]);
    if (c == '"' || c == '\\') {
      (out += '\\') += text[at];
    } else if (c == '\n') {
      out += "\\n";
    } else if (c < ' ') {
      out += fmt::format("\\u{:04x}", c);
    } else if (c < 0x80) {
      out += text[at];
    } else if (const std::size_t length = character_length(text.substr(at)); length > 0) {
      out += text.substr(at, length);
      at += length - 1;
    } else {
      out += "\xEF\xBF\xBD";
    }
  }
  out += '"';
}

void write_real(std::string& out, double number) {
  const std::string digits = std::isfinite(number) ? fmt::format("{}", number) : "null";
  out += digits;
  if (digits.find_first_not_of("-0123456789") == std::string::npos) out += ".0";
}

void write(std::string& out, const Value& value, int indent, int margin) {
  const auto break_line = [&](int width) {
    if (indent > 0) (out += '\n').append(width, ' ');
  };
  if (const auto* flag = value.get<bool>()) {
    out += *flag ? "true" : "false";
  } else if (const auto* integer = value.get<std::int64_t>()) {
    out += std::to_string(*integer);
  } else if (const auto* real = value.get<double>()) {
    write_real(out, *real);
  } else if (const auto* text = value.get<std::string>()) {
    write_string(out, *text);
  } else if (const auto* array = value.get<Value::Array>()) {
    out += '[';
    for (const Value& item : *array) {
      if (&item != array->data()) out += ',';
      break_line(margin + indent);
      write(out, item, indent, margin + indent);
    }
    if (!array->empty()) break_line(margin);
    out += ']';
  } else if (const auto* object = value.get<Value::Object>()) {
    out += '{';
    for (const Value::Member& member : *object) {
      if (&member != object->data()) out += ',';
      break_line(margin + indent);
      write_string(out, member.first);
      out += indent > 0 ? ": " : ":";
      write(out, member.second, indent, margin + indent);
    }
    if (!object->empty()) break_line(margin);
    out += '}';
  } else {
    out += "null";
  }
}

}  // namespace

std::string to_json(const Value& value, int indent) {
  std::string out;
  write(out, value, indent, 0);
  return out;
}

}  // namespace memplan
