#pragma once

#include <cstddef>
#include <cstdint>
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

  // Where a block stands, or would stand.
  std::size_t position(Bytes bytes, Address address) const {
    return partition_point([=](const Entry& entry) { return entry.size < bytes + (entry.address < address ? 1 : 0); });
  }

  void insert(const Entry& entry) { entries_.insert(at(position(entry.size, entry.address)), entry); }
  void erase(std::size_t index) { entries_.erase(at(index)); }

  void replace_with_smaller(std::size_t index, const Entry& entry) {
    for (; index > 0 && entry < entries_[index - 1]; --index) entries_[index] = entries_[index - 1];
    entries_[index] = entry;
  }

  void replace_with_larger(std::size_t index, const Entry& entry) {
    for (; index + 1 < size() && entries_[index + 1] < entry; ++index) entries_[index] = entries_[index + 1];
    entries_[index] = entry;
  }

 private:
  std::vector<Entry>::iterator at(std::size_t index) { return entries_.begin() + static_cast<std::ptrdiff_t>(index); }

  // Unlike std::partition_point, this compiles to conditional moves.
  template <class Before>
  std::size_t partition_point(Before before) const {
    if (entries_.empty()) return 0;
    const Entry* const entries = entries_.data();
    std::size_t first = 0;
    for (std::size_t count = size(); count > 1; count -= count / 2) {
      first += before(entries[first + count / 2]) ? count / 2 : 0;
    }
    return first + (before(entries[first]) ? 1 : 0);
  }

  std::vector<Entry> entries_;
};

}  // namespace memplan
