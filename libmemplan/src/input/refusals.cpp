#include "input/refusals.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace memplan {

void Refusals::add(Refusal refusal, const std::string& where) {
  const auto is_same = [&](const Refusal& each) { return each.key == refusal.key && each.reason == refusal.reason; };
  if (std::ranges::any_of(all_, is_same)) return;
  if (empty()) where_first_ = where;
  all_.push_back(std::move(refusal));
}

void Refusals::add(const Refusals& others) {
  for (const Refusal& refusal : others.all_) add(refusal, others.where_first_);
}

void Refusals::throw_if_any() const {
  if (empty()) return;
  constexpr std::size_t most_named = 40;
  std::vector<std::string> others;
  for (const Refusal& refusal : all_) {
    std::string key = quote(refusal.key);
    if (refusal.key != all_[0].key && std::ranges::count(others, key) == 0) others.push_back(std::move(key));
  }
  if (others.size() > most_named) {
    others[most_named] = fmt::format("and {} more", others.size() - most_named);
    others.resize(most_named + 1);
  }
  const std::string rest = others.empty() ? "" : "; also refused: " + join(others, ", ");
  throw Unsupported(fmt::format("{}: {}{}", where_first_, all_[0].reason, rest), all_);
}

}  // namespace memplan
