#include "base/nearest.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/text.h"

namespace memplan {
namespace {

constexpr std::size_t longest_word = 200;  // keeps the quadratic distance quick on any input

bool same(char a, char b) { return same_ignoring_case({&a, 1}, {&b, 1}); }

bool holds(std::string_view text, std::string_view part) {
  return part.size() >= 3 && std::search(text.begin(), text.end(), part.begin(), part.end(), same) != text.end();
}

}  // namespace

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> before(b.size() + 1);
  std::vector<std::size_t> above(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    before.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], before[j - 2] + 1);
      }
    }
  }
  return row.back();
}

std::size_t unlikeness(std::string_view word, std::string_view candidate) {
  if (word.size() > longest_word) return unrelated;
  const bool is_part = holds(candidate, word);
  const auto [shorter, longer] = std::minmax({word.size(), candidate.size()});
  if (!is_part && longer > 2 * shorter) return unrelated;
  const std::size_t distance = edit_distance(word, candidate);
  // A missing prefix or suffix ("Llama-3-8B") counts as a few slips, however long it is.
  if (is_part) return std::min(distance * longest_word, 2 * longest_word + distance);
  return 3 * distance <= longer + 1 ? distance * longest_word : unrelated;
}

}  // namespace memplan
