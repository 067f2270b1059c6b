#include "input/shell/conditions.h"

#include <fnmatch.h>

#include <algorithm>
#include <span>

#include "base/text.h"
#include "input/shell/statements.h"

namespace memplan {
namespace {

using Operands = std::span<const Word>;

std::optional<bool> compare_numbers(const Word& left, std::string_view relation, const Word& right) {
  const std::optional<std::int64_t> a = whole_number(left);
  const std::optional<std::int64_t> b = whole_number(right);
  if (!a || !b || !is_listed(relation, "-eq -ne -lt -le -gt -ge")) return std::nullopt;
  return is_listed(relation, *a < *b ? "-ne -lt -le" : *a > *b ? "-ne -gt -ge" : "-eq -le -ge");
}

class Test {
 public:
  // In double brackets the words are still as written, since the right side of `==` is a pattern.
  Test(Variables& variables, bool doubled) : variables_(variables), doubled_(doubled) {}

  std::optional<bool> any(Operands words) { return joined(words, doubled_ ? "||" : "-o", true, &Test::all); }

 private:
  std::optional<bool> all(Operands words) { return joined(words, doubled_ ? "&&" : "-a", false, &Test::one); }

  // One part that is `decisive` decides the whole, whatever else is unknown.
  std::optional<bool> joined(Operands words, std::string_view joint, bool decisive,
                             std::optional<bool> (Test::*part)(Operands)) {
    bool known = true;
    for (auto start = words.begin();; ++start) {
      const auto end = std::ranges::find(start, words.end(), joint, &Word::text);
      const std::optional<bool> value = (this->*part)({start, end});
      if (value == decisive) return decisive;
      known = known && value.has_value();
      if (end == words.end()) return known ? std::optional(!decisive) : std::nullopt;
      start = end;
    }
  }

  std::optional<bool> one(Operands words) {
    const bool negated = words.size() > 1 && words[0].text == "!";
    const std::optional<bool> value = comparison(words.subspan(negated ? 1 : 0));
    return value ? std::optional(*value != negated) : std::nullopt;
  }

  std::optional<bool> comparison(Operands words) {
    if (words.empty() || words.size() > 3) return std::nullopt;
    const Word last = expanded(words.back());
    if (!last.known()) return std::nullopt;
    if (words.size() == 1) return !last.text.empty();
    if (words.size() == 2) {
      if (!is_listed(words[0].text, "-z -n")) return std::nullopt;
      return last.text.empty() == (words[0].text == "-z");
    }
    const Word first = expanded(words[0]);
    const std::string& relation = words[1].text;
    if (!first.known()) return std::nullopt;
    if (!is_listed(relation, "= == !=")) return compare_numbers(first, relation, last);
    const std::optional<bool> same = doubled_ ? matches_pattern(first, words[2], variables_) : first.text == last.text;
    return same ? std::optional(*same == (relation != "!=")) : std::nullopt;
  }

  Word expanded(const Word& word) { return doubled_ ? variables_.text(word) : word; }

  Variables& variables_;
  bool doubled_;
};

}  // namespace

std::optional<bool> evaluate_test(const Words& words, Variables& variables) {
  const bool doubled = words[0].text == "[[";
  const bool closed = words[0].text != "test";
  if (closed && words.back().text != (doubled ? "]]" : "]")) return std::nullopt;
  Words operands;
  for (std::size_t at = 1; at + (closed ? 1 : 0) < words.size(); ++at) {
    for (Word& field : doubled ? Words{words[at]} : variables.fields(words[at])) operands.push_back(std::move(field));
  }
  if (std::ranges::count(operands, "(", &Word::text) > 0) return std::nullopt;
  return Test(variables, doubled).any(operands);
}

std::optional<bool> matches_pattern(const Word& subject, const Word& pattern, Variables& variables) {
  if (pattern.text == "*") return true;
  const std::string_view written = pattern.text;
  const auto is_quoted = [&](std::size_t at) { return std::string_view("'\"\\").find(written[at]) != written.npos; };
  std::string glob;
  for (std::size_t at = 0, end = 0; at < written.size(); at = end) {
    end = end_of_piece(written, at);
    while (!is_quoted(at) && end < written.size() && !is_quoted(end)) end = end_of_piece(written, end);
    const Word part = variables.text({std::string(written.substr(at, end - at)), pattern.line});
    if (!part.known()) return std::nullopt;
    for (const char c : part.text) glob += is_quoted(at) ? std::string{'\\', c} : std::string{c};
  }
  return subject.known() ? matches_glob(subject.text, glob) : std::nullopt;
}

std::optional<bool> matches_glob(const std::string& text, const std::string& glob) {
  constexpr std::size_t longest = 256;  // with few stars, this keeps fnmatch quick on any input
  if (std::max(text.size(), glob.size()) > longest || std::ranges::count(glob, '*') > 3) return std::nullopt;
  return fnmatch(glob.c_str(), text.c_str(), 0) == 0;
}

}  // namespace memplan
