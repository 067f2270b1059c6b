// Values as people write them, turned into each setting's type.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/json.h"
#include "base/nearest.h"
#include "base/text.h"
#include "base/version_range.h"
#include "input/setting.h"

namespace memplan {
namespace {

bool is_among(std::string_view word, std::string_view words, char separator = ' ') {
  bool found = false;
  for_each_word(words, separator, [&](std::string_view each) { found = found || same_ignoring_case(word, each); });
  return found;
}

std::string as_text(const Value& value) {
  const auto* text = value.get<std::string>();
  return text != nullptr ? std::string(trim(*text)) : to_json(value);
}

// Python prints "torch.bfloat16" and "ShardingStrategy.FULL_SHARD".
std::string_view without_qualifier(std::string_view word) {
  return word.empty() || word[0] < 'A' ? word : word.substr(word.rfind('.') + 1);
}

[[noreturn]] void expected(std::string_view what, const Value& value) {
  throw InputError(fmt::format("expected {}, not {}", what, quote(as_text(value))));
}

std::optional<std::string_view> find_choice(const Setting& setting, std::string_view text) {
  const std::string_view word = without_qualifier(text);
  std::optional<std::string_view> found;
  for_each_word(setting.choices, ' ', [&](std::string_view synonyms) {
    if (!found && is_among(word, synonyms, '=')) found = synonyms.substr(0, synonyms.find('='));
  });
  return found;
}

[[noreturn]] void unknown_choice(const Setting& setting, std::string_view word) {
  constexpr std::size_t most_listed = 8;
  std::vector<std::string> words = choices_of(setting);
  const std::string hint = did_you_mean(word, words);
  if (words.size() > most_listed) {
    words.resize(most_listed);
    words.emplace_back("...");
  }
  throw InputError(fmt::format("{} is not one of {}{}", quote(word), join(words, ", "), hint));
}

std::optional<double> as_number(const Value& value) {
  if (const auto* integer = value.get<std::int64_t>()) return static_cast<double>(*integer);
  if (const auto* real = value.get<double>()) return *real;
  const auto* text = value.get<std::string>();
  return text != nullptr ? parse_number(trim(*text)) : std::nullopt;
}

double in_range(const Setting& setting, double number, const Value& value) {
  if (!(number >= static_cast<double>(setting.least))) expected(fmt::format("at least {}", setting.least), value);
  if (number > static_cast<double>(setting.most)) expected(fmt::format("at most the limit of {}", setting.most), value);
  return number;
}

Value to_boolean(const Value& value) {
  if (const auto* flag = value.get<bool>()) return *flag;
  const std::string word = as_text(value);
  if (is_among(word, "true yes on y t 1 1.0")) return true;
  if (is_among(word, "false no off n f 0 0.0")) return false;
  expected("true or false", value);
}

Value to_integer(const Setting& setting, const Value& value) {
  const std::optional<double> number = as_number(value);
  if (!number || *number != std::floor(*number)) expected("a whole number", value);
  return static_cast<std::int64_t>(in_range(setting, *number, value));
}

Value to_number(const Setting& setting, const Value& value) {
  const std::optional<double> number = as_number(value);
  if (!number) expected("a number", value);
  return in_range(setting, *number, value);
}

// "GB" is decimal. "GiB" and "Gi" are binary, and so is a bare "G", as in Slurm.
std::optional<double> bytes_in(const std::string& unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || is_among(rest, "b i ib"))) return std::nullopt;
  return std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(power + 1));
}

Value to_size(const Setting& setting, const Value& value) {
  const std::string text = lowercase(as_text(value));
  const std::size_t unit_start = text.find_last_of("0123456789.") + 1;
  const std::optional<double> number = parse_number(text.substr(0, unit_start));
  const std::optional<double> unit = bytes_in(std::string(trim(text.substr(unit_start))));
  if (!number || !unit) expected("bytes, or a size such as '24GiB'", value);
  return static_cast<std::int64_t>(in_range(setting, *number * *unit, value));
}

Value to_list(const Setting& setting, const Value& value) {
  std::vector<std::string> words;
  if (const auto* array = value.get<Value::Array>()) {
    if (array->size() > limits::settings)
      throw InputError(fmt::format("more than the limit of {} items", limits::settings));
    for (const Value& item : *array) {
      if (item.get<Value::Array>() != nullptr || item.get<Value::Object>() != nullptr)
        expected("a list of words", value);
      if (setting.choices.empty()) {
        words.push_back(as_text(item));
      } else {
        for (std::string& word : split(as_text(item), ", ")) words.push_back(std::move(word));
      }
    }
  } else if (value.get<Value::Object>() != nullptr) {
    expected("a list of words", value);
  } else if (setting.choices.empty() || !is_off(value)) {
    const std::string text = as_text(value);
    const bool python_list = text.starts_with('[') && text.ends_with(']');
    if (text.size() > limits::yaml_bytes)
      throw InputError(fmt::format("longer than the limit of {} bytes", limits::yaml_bytes));
    const bool has_items = python_list && text.find_first_of("[]", 1) == text.size() - 1;
    if (setting.or_pattern && !has_items && !same_ignoring_case(text, "all-linear")) return text;
    words = split(text, python_list ? "[]'\", " : ", \t\n");
  }
  Value::Array list;
  for (const std::string& word : words) {
    const std::optional<std::string_view> choice = setting.choices.empty() ? word : find_choice(setting, word);
    if (!choice) unknown_choice(setting, word);
    list.emplace_back(*choice);
  }
  return list;
}

// [768, 1024], "768x1024", "768,1024", or 768 for a square.
Value to_sides(const Setting& setting, const Value& value) {
  constexpr std::size_t longest_text = 64;
  constexpr std::string_view form = "[height, width] in pixels";
  Value::Array sides;
  if (const auto* items = value.get<Value::Array>()) {
    if (items->size() <= 2) sides = *items;
  } else if (const std::string text = as_text(value); text.size() <= longest_text) {
    for (const std::string& word : split(text, "[](), xX")) sides.emplace_back(word);
  }
  if (sides.empty() || sides.size() > 2 ||
      !std::ranges::all_of(sides, [](const Value& side) { return as_number(side).has_value(); }))
    expected(form, value);
  return Value::Array{to_integer(setting, sides.front()), to_integer(setting, sides.back())};
}

// "2.3.1+cu121" and "v4.46.0.dev0" become "2.3.1" and "4.46.0". A range stays as it is.
Value to_version(const Value& value) {
  if (value.get<double>() != nullptr) expected("a version in quotes, since 2.1 and 2.10 are one number", value);
  std::string text = as_text(value);
  if (parse_version_range(text)) return text;
  text.erase(0, text.find_first_not_of("vV="));
  std::vector<std::string> parts = split(text.substr(0, text.find_first_not_of("0123456789.")), ".");
  parts.resize(std::min<std::size_t>(parts.size(), 3));
  if (parts.empty() || std::any_of(parts.begin(), parts.end(), [](const auto& part) { return part.size() > 6; })) {
    expected("a version such as '2.3.1'", value);
  }
  return join(parts, ".");
}

}  // namespace

Value coerce(const Setting& setting, const Value& value) {
  if (value.is_null()) return {};
  const auto* text = value.get<std::string>();
  const bool is_word = text != nullptr || value.get<bool>() != nullptr;
  if (setting.type == Type::choice || (is_word && setting.type != Type::list)) {
    if (const auto choice = setting.choices.empty() ? std::nullopt : find_choice(setting, as_text(value)))
      return *choice;
  }
  if (text != nullptr && (trim(*text).empty() || (setting.type != Type::any && is_among(trim(*text), "none null")))) {
    return {};
  }
  switch (setting.type) {
    case Type::boolean: return to_boolean(value);
    case Type::integer: return to_integer(setting, value);
    case Type::number: return to_number(setting, value);
    case Type::size: return to_size(setting, value);
    case Type::list: return to_list(setting, value);
    case Type::sides: return to_sides(setting, value);
    case Type::version: return to_version(value);
    case Type::choice: unknown_choice(setting, as_text(value));
    case Type::text:
      if (value.get<Value::Array>() != nullptr || value.get<Value::Object>() != nullptr) expected("text", value);
      return as_text(value);
    case Type::lengths:  // read_lengths
    case Type::file:
    case Type::any: break;
  }
  return value;
}

bool is_off(const Value& value, std::string_view also_off) {
  if (const auto* array = value.get<Value::Array>()) return array->empty();
  if (const auto* object = value.get<Value::Object>()) return object->empty();
  const std::string text = as_text(value);
  const std::string_view word = without_qualifier(text);
  return text.empty() || is_among(word, "null false no off none 0 0.0") || is_among(word, also_off);
}

}  // namespace memplan
