#include "base/name_pattern.h"

#include <algorithm>
#include <regex>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace memplan {
namespace {

// std::regex recurses over the pattern with its repeats written out, and is slow.

#ifdef __GLIBCXX__
constexpr auto regex_flags = std::regex::nosubs | std::regex_constants::__polynomial;  // it never backtracks
#else
constexpr auto regex_flags = std::regex::nosubs;
#endif

// At least the pattern's length once each `{n}` is written out, or else just past the limit.
std::size_t expanded_length(std::string_view pattern) {
  std::size_t length = pattern.size();
  std::size_t count = 0;
  std::size_t largest = 1;
  bool in_braces = false;
  for (const char c : pattern) {
    const bool digit = in_braces && c >= '0' && c <= '9';
    count = digit ? count * 10 + static_cast<std::size_t>(c - '0') : 0;
    largest = std::max(largest, count);
    if (c == '}') length *= std::exchange(largest, 1);
    if (c == '{' || c == '}') in_braces = c == '{';
    if (std::max(length, largest) > limits::pattern_characters) return limits::pattern_characters + 1;
  }
  return length;
}

// Python's anchors, which std::regex would take for letters.
bool has_python_anchor(std::string_view pattern) {
  return pattern.find("\\A") != std::string_view::npos || pattern.find("\\Z") != std::string_view::npos;
}

bool is_same_name(std::string_view wanted, std::string_view found) {
  return std::ranges::equal(wanted, found, [](char one, char other) { return one == '.' || one == other; });
}

}  // namespace

struct NamePattern::Expression {
  std::regex regex;
};

bool has_pattern_syntax(std::string_view text) {
  return text.find_first_of("\\^$*+?()[]{}|") != std::string_view::npos;
}

void check_pattern_cost(std::size_t cost, std::string_view key) {
  if (cost <= limits::all_pattern_characters) return;
  throw Unsupported(std::string(key), "its regular expressions are past the limit of " +
                                          std::to_string(limits::all_pattern_characters) + " characters");
}

NamePattern::NamePattern(std::string_view pattern, std::string_view key)
    : text_(pattern.substr(pattern.starts_with('^') ? 1 : 0)), at_start_(pattern.starts_with('^')) {
  at_end_ = text_.ends_with('$');
  if (at_end_) text_.pop_back();
  if (!has_pattern_syntax(text_)) return;
  const std::string refusal = "the pattern " + quote(pattern);
  cost_ = expanded_length(pattern);
  if (cost_ > limits::pattern_characters) throw Unsupported(std::string(key), refusal + " is too long");
  if (has_python_anchor(pattern)) throw Unsupported(std::string(key), refusal + " has \\A or \\Z; write ^ and $");
  try {
    expression_ = std::make_shared<Expression>(Expression{std::regex(pattern.begin(), pattern.end(), regex_flags)});
  } catch (const std::regex_error&) {
    throw Unsupported(std::string(key),
                      refusal + " is no regular expression, or has flags, look-behind or back-references");
  }
}

bool NamePattern::is_found_in(std::string_view name) const {
  if (expression_) return std::regex_search(name.begin(), name.end(), expression_->regex);
  if (text_.size() > name.size()) return false;
  const std::size_t last = name.size() - text_.size();
  for (std::size_t start = at_end_ ? last : 0; start <= (at_start_ ? 0 : last); ++start) {
    if (is_same_name(text_, name.substr(start, text_.size()))) return true;
  }
  return false;
}

bool NamePattern::matches(std::string_view name) const {
  return expression_ ? std::regex_match(name.begin(), name.end(), expression_->regex) : is_same_name(text_, name);
}

}  // namespace memplan
