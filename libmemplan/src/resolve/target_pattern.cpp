#include "resolve/target_pattern.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/limits.h"
#include "base/text.h"

namespace memplan {
namespace {

bool is_plain_path(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; });
}

bool skip(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

std::string with_plain_dots(std::string_view pattern) {
  std::string plain;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (!pattern.substr(i).starts_with("\\.")) plain += pattern[i];
  }
  return plain;
}

}  // namespace

std::optional<std::vector<std::string>> targets_in_every_layer(std::string_view pattern, std::string_view decoder) {
  if (pattern.size() > limits::pattern_characters) return std::nullopt;
  const std::string plain = with_plain_dots(pattern);
  std::string_view rest = plain;
  if (!skip(rest, decoder) || !skip(rest, ".layers.") || !(skip(rest, R"([\d]+.)") || skip(rest, R"(\d+.)")))
    return std::nullopt;
  skip(rest, "(_checkpoint_wrapped_module.)?");
  std::vector<std::string> names{""};
  while (!rest.empty()) {
    const bool is_group = skip(rest, "(");
    const std::string_view part = rest.substr(0, rest.find(is_group ? ')' : '('));
    rest.remove_prefix(part.size());
    if (is_group && !skip(rest, ")")) return std::nullopt;
    std::vector<std::string> longer;
    for (const std::string& choice : is_group ? split(part, "|") : std::vector{std::string(part)}) {
      if (!is_plain_path(choice) || longer.size() + names.size() > limits::settings) return std::nullopt;
      for (const std::string& name : names) longer.push_back(name + choice);
    }
    names = std::move(longer);
  }
  // A name of one part would match deeper modules than the expression does.
  const auto is_in_block = [](const std::string& name) { return std::ranges::count(name, '.') == 1; };
  return !names.empty() && std::ranges::all_of(names, is_in_block) ? std::optional(names) : std::nullopt;
}

}  // namespace memplan
