#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "base/bytes.h"

namespace memplan {

using Address = std::int64_t;
using BlockId = std::int32_t;
inline constexpr BlockId no_block = -1;

// One pool's free blocks in order of size, then address. A sorted array beats a tree here: the lists are short, and a
// block that is split or merged moves only a few places.
class FreeList {
 public:
  struct Entry {
    Bytes size = 0;
    Address address = 0;
    BlockId block = no_block;
    std::uint32_t entered = 0;  // when, for garbage collection

    bool operator<(const Entry& other) const {
      return size != other.size ? size < other.size : address < other.address;
    }
  };

  std::size_t size() const { return entries_.size(); }
  const Entry& operator[](std::size_t index) const { return entries_[index]; }

  // The index of the smallest block that holds `bytes`, or size() if none does.
  std::size_t best_fit(Bytes bytes) const {
    return partition_point([bytes](const Entry& entry) { return entry.size < bytes; });
  }

  // The index of a listed block.
  std::size_t position(Bytes bytes, Address address) const {
    return partition_point([=](const Entry& entry) { return entry < Entry{bytes, address}; });
  }

  void insert(const Entry& entry) {
    entries_.push_back({std::numeric_limits<Bytes>::max()});
    replace_with_smaller(size() - 1, entry);
  }

  void erase(std::size_t index) { entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(index)); }

  // Asks about each block of `least` bytes or more, in order.
  template <class Goes>
  void erase_if(Bytes least, Goes goes) {
    const auto first = entries_.begin() + static_cast<std::ptrdiff_t>(best_fit(least));
    entries_.erase(std::remove_if(first, entries_.end(), [&](const Entry& entry) { return goes(entry.block); }),
                   entries_.end());
  }

  void replace_with_smaller(std::size_t index, const Entry& entry) {
    if (index > far && entry < entries_[index - far]) return move_far(index, entry);
    for (; index > 0 && entry < entries_[index - 1]; --index) entries_[index] = entries_[index - 1];
    entries_[index] = entry;
  }

  void replace_with_larger(std::size_t index, const Entry& entry) {
    if (index + far < size() && entries_[index + far] < entry) return move_far(index, entry);
    for (; index + 1 < size() && entries_[index + 1] < entry; ++index) entries_[index] = entries_[index + 1];
    entries_[index] = entry;
  }

 private:
  static constexpr std::size_t far = 12;

  [[gnu::noinline]] void move_far(std::size_t index, const Entry& entry) {
    const std::size_t target = position(entry.size, entry.address);
    Entry* all = entries_.data();
    if (target <= index) {
      std::copy_backward(all + target, all + index, all + index + 1);
      all[target] = entry;
    } else {
      *std::copy(all + index + 1, all + target, all + index) = entry;
    }
  }

  // Most lists hold a dozen blocks, and there a scan takes half the time of a binary search.
  template <class Before>
  std::size_t partition_point(Before before) const {
    const Entry* first = entries_.data();
    const Entry* last = first + size();
    while (last - first > 16) {
      const Entry* middle = first + (last - first) / 2;
      if (before(*middle)) {
        first = middle + 1;
      } else {
        last = middle;
      }
    }
    while (first != last && before(*first)) ++first;
    return static_cast<std::size_t>(first - entries_.data());
  }

  std::vector<Entry> entries_;
};

}  // namespace memplan
