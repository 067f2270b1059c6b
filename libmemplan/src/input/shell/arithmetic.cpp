#include "input/shell/arithmetic.h"

#include <algorithm>
#include <charconv>
#include <cstddef>

#include "base/limits.h"
#include "base/text.h"

namespace memplan {
namespace {

class Arithmetic {
 public:
  Arithmetic(std::string_view text, const std::function<std::string(std::string_view)>& variable)
      : text_(text), variable_(variable) {}

  std::optional<std::int64_t> evaluate() {
    const std::int64_t value = sum(0);
    return failed_ || !trim(text_).empty() ? std::nullopt : std::optional(value);
  }

 private:
  bool take(char sign) {
    text_ = trim(text_);
    if (failed_ || !text_.starts_with(sign)) return false;
    text_.remove_prefix(1);
    return true;
  }

  // Small enough that a product of two cannot overflow.
  std::int64_t bounded(std::int64_t value) {
    constexpr std::int64_t most = std::int64_t{1} << 31;
    failed_ = failed_ || value > most || value < -most;
    return failed_ ? 0 : value;
  }

  std::int64_t sum(std::size_t depth) {
    std::int64_t value = product(depth);
    for (bool adds = take('+'); adds || take('-'); adds = take('+')) {
      value = bounded(adds ? value + product(depth) : value - product(depth));
    }
    return value;
  }

  std::int64_t product(std::size_t depth) {
    std::int64_t value = operand(depth);
    while (true) {
      if (take('*')) {
        value = bounded(value * operand(depth));
        continue;
      }
      const bool divides = take('/');
      if (!divides && !take('%')) return value;
      const std::int64_t divisor = operand(depth);
      failed_ = failed_ || divisor == 0;
      if (failed_) return 0;
      value = divides ? value / divisor : value % divisor;
    }
  }

  std::int64_t operand(std::size_t depth) {
    failed_ = failed_ || depth > limits::nesting;
    if (take('-')) return -operand(depth + 1);
    if (take('(')) {
      const std::int64_t value = sum(depth + 1);
      failed_ = !take(')');
      return value;
    }
    const std::string_view word = text_.substr(0, text_.find_first_of("+-*/%() \t\n"));
    text_.remove_prefix(word.size());
    const bool is_name = !word.empty() && (word[0] < '0' || word[0] > '9');
    const std::string digits(trim(is_name ? variable_(word) : std::string(word)));
    std::int64_t value = 0;
    const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    failed_ = failed_ || error != std::errc{} || stop != digits.data() + digits.size();
    return bounded(value);
  }

  std::string_view text_;
  const std::function<std::string(std::string_view)>& variable_;
  bool failed_ = false;
};

}  // namespace

std::optional<std::int64_t> evaluate_arithmetic(std::string_view text,
                                                const std::function<std::string(std::string_view)>& variable) {
  return Arithmetic(text, variable).evaluate();
}

}  // namespace memplan
