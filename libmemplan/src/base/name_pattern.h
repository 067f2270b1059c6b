#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace memplan {

// One of Python's regular expressions, for the names of modules and parameters.
class NamePattern {
 public:
  // Throws Unsupported, naming `key`, for one that is too long or that cannot be read.
  NamePattern(std::string_view pattern, std::string_view key);

  bool is_found_in(std::string_view name) const;  // re.search
  bool matches(std::string_view name) const;      // re.fullmatch
  bool is_anchored() const { return at_start_; }
  // What it counts towards `limits::all_pattern_characters`: nothing if it is a plain name.
  std::size_t cost() const { return cost_; }

 private:
  struct Expression;

  // Most patterns are names, in which only the dots and the ends are special.
  std::string text_;
  bool at_start_;
  bool at_end_ = false;
  std::size_t cost_ = 0;
  std::shared_ptr<const Expression> expression_;
};

// Whether a regular expression would read more in it than a dotted name.
bool has_pattern_syntax(std::string_view text);
// Throws Unsupported if the patterns of `key` cost too much together.
void check_pattern_cost(std::size_t cost, std::string_view key);

}  // namespace memplan
