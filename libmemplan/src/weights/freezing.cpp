#include "weights/freezing.h"

#include <algorithm>
#include <optional>
#include <regex>
#include <string_view>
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

class NamePattern {
 public:
  explicit NamePattern(std::string_view pattern) : at_start_(pattern.starts_with('^')) {
    text_ = pattern.substr(at_start_ ? 1 : 0);
    at_end_ = text_.ends_with('$');
    if (at_end_) text_.remove_suffix(1);
    if (text_.find_first_of("\\^$*+?()[]{}|") == std::string_view::npos) return;
    const std::string refusal = "the pattern " + quote(pattern);
    if (expanded_length(pattern) > limits::pattern_characters)
      throw Unsupported("trainable_modules", refusal + " is too long");
    try {
      expression_.emplace(pattern.begin(), pattern.end(), regex_flags);
    } catch (const std::regex_error&) {
      throw Unsupported("trainable_modules",
                        refusal + " is no regular expression, or has flags, look-behind or back-references");
    }
  }

  bool is_expression() const { return expression_.has_value(); }

  bool is_found_in(std::string_view name) const {
    if (expression_) return std::regex_search(name.begin(), name.end(), *expression_);
    if (text_.size() > name.size()) return false;
    const std::size_t last = name.size() - text_.size();
    const auto same = [](char wanted, char found) { return wanted == '.' || wanted == found; };
    for (std::size_t start = at_end_ ? last : 0; start <= (at_start_ ? 0 : last); ++start) {
      if (std::ranges::equal(text_, name.substr(start, text_.size()), same)) return true;
    }
    return false;
  }

 private:
  // Most patterns are names, in which only the dots and the ends are special.
  std::string_view text_;
  bool at_start_;
  bool at_end_ = false;
  std::optional<std::regex> expression_;
};

}  // namespace

void freeze_all_but(Module& model, const std::vector<std::string>& patterns) {
  std::vector<NamePattern> wanted;
  std::size_t characters = 0;
  for (const std::string& pattern : patterns) {
    if (wanted.emplace_back(pattern).is_expression()) characters += expanded_length(pattern);
    if (characters > limits::all_pattern_characters) {
      throw Unsupported("trainable_modules", "its regular expressions are past the limit of " +
                                                 std::to_string(limits::all_pattern_characters) + " characters");
    }
  }
  for (Parameter* parameter : model.parameters()) {
    const std::string name = parameter->owner->path() + '.' + parameter->name;
    if (std::ranges::none_of(wanted, [&](const NamePattern& pattern) { return pattern.is_found_in(name); })) {
      parameter->set_trained(false);
    }
  }
}

}  // namespace memplan
