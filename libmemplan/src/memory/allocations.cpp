#include "memory/allocations.h"

#include <algorithm>

namespace memplan {

void Allocations::relabel(AllocationId id, Category category, const char* what) {
  Allocation allocation = (*this)[id];
  allocation.category = category;
  if (what != nullptr) allocation.what = what;
  entries_[id].distinct = index_of(allocation);
}

void Allocations::append(const Allocations& source, std::size_t begin, std::size_t end) {
  std::vector<std::uint32_t> own(source.distinct_.size());
  std::ranges::transform(source.distinct_, own.begin(), [this](const Allocation& each) { return index_of(each); });
  const std::size_t start = entries_.size();
  entries_.resize(start + end - begin);
  std::transform(source.entries_.data() + begin, source.entries_.data() + end, entries_.data() + start,
                 [&](Entry entry) {
                   return Entry{own[entry.distinct], entry.scope};
                 });
}

std::uint32_t Allocations::add_distinct(Allocation allocation, std::size_t slot) {
  const auto index = static_cast<std::uint32_t>(distinct_.size());
  distinct_.push_back(allocation);
  slots_[slot] = index;
  if (2 * distinct_.size() <= slots_.size()) return index;
  slots_.assign(4 * slots_.size(), vacant);
  for (std::uint32_t known = 0; known <= index; ++known) {
    for (slot = first_slot(distinct_[known]); slots_[slot] != vacant;) slot = (slot + 1) & (slots_.size() - 1);
    slots_[slot] = known;
  }
  return index;
}

}  // namespace memplan
