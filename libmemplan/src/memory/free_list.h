#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <iterator>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "memory/block.h"

namespace memplan {

// One pool's free blocks in order of size, then address. Each size class, a sixteenth of a power of two, is a sorted
// ring linked through the blocks themselves, and a bitmap tells which classes have any. So the cost of an operation
// hardly grows with the number of blocks, and so of layers. Experts leave thousands of holes of one size, though, so a
// long way round a ring leaves landmarks for the next search.
class FreeList {
 public:
  // The smallest block that holds `bytes`, which is 512 or more, or no_block.
  BlockId best_fit(std::span<Block> blocks, Bytes bytes) { return best_fit(blocks, bytes, class_of(bytes)); }
  BlockId best_fit(std::span<Block> blocks, Bytes bytes, unsigned size_class) {
    const BlockId id = smallest_[size_class];
    if (id == no_block) return smallest_above(size_class);
    if (blocks[id].size >= bytes) return id;
    if (blocks[blocks[id].smaller].size < bytes) return smallest_above(size_class);
    return seek(blocks, id, {bytes, std::numeric_limits<Address>::min()});
  }

  BlockId after(std::span<const Block> blocks, BlockId id) const {
    const Block& block = blocks[id];
    return block.larger == smallest_[block.size_class] ? smallest_above(block.size_class) : block.larger;
  }

  // A copy, for loops that change the list.
  std::vector<BlockId> at_least(std::span<const Block> blocks, Bytes bytes) const {
    std::vector<BlockId> ids;
    const unsigned size_class = class_of(bytes);
    BlockId id = smallest_[size_class] != no_block ? smallest_[size_class] : smallest_above(size_class);
    for (; id != no_block; id = after(blocks, id)) {
      if (blocks[id].size >= bytes) ids.push_back(id);
    }
    return ids;
  }

  void insert(std::span<Block> blocks, BlockId id) {
    Block& block = blocks[id];
    const unsigned size_class = block.size_class = class_of(block.size);
    BlockId& smallest = smallest_[size_class];
    if (smallest == no_block) {
      smallest = block.smaller = block.larger = id;
      occupied_[size_class / 64] |= std::uint64_t{1} << (size_class % 64);
      return;
    }
    BlockId larger = smallest;  // in a ring, the place before the smallest is also that after the largest
    if (precedes(block, blocks[smallest])) {
      smallest = id;
    } else if (precedes(block, blocks[blocks[smallest].smaller])) {
      larger = seek(blocks, smallest, key_of(block));
    }
    block.larger = larger;
    block.smaller = blocks[larger].smaller;
    blocks[block.smaller].larger = blocks[larger].smaller = id;
  }

  void erase(std::span<Block> blocks, BlockId id) {
    const Block& block = blocks[id];
    const unsigned size_class = block.size_class;
    if (block.is_landmark) [[unlikely]] {
      drop_landmark(blocks, id);
    }
    if (block.larger == id) {
      smallest_[size_class] = no_block;
      occupied_[size_class / 64] &= ~(std::uint64_t{1} << (size_class % 64));
      return;
    }
    if (smallest_[size_class] == id) smallest_[size_class] = block.larger;
    blocks[block.smaller].larger = block.larger;
    blocks[block.larger].smaller = block.smaller;
  }

  // The exponent and four leading bits of the size as a double, counted from 512 bytes.
  static unsigned class_of(Bytes bytes) {
    constexpr int fraction_bits_dropped = 48;
    constexpr auto lowest = static_cast<unsigned>(std::bit_cast<std::uint64_t>(512.0) >> fraction_bits_dropped);
    const auto own =
        static_cast<unsigned>(std::bit_cast<std::uint64_t>(static_cast<double>(bytes)) >> fraction_bits_dropped);
    return std::min(own - lowest, classes - 1);
  }

  static bool precedes(const Block& a, const Block& b) {
    return a.size != b.size ? a.size < b.size : a.address < b.address;
  }

 private:
  using Key = std::pair<Bytes, Address>;
  using Landmark = std::pair<Key, BlockId>;

  static constexpr unsigned classes = 512;
  static constexpr int steps_between_landmarks = 6;

  static Key key_of(const Block& block) { return {block.size, block.address}; }

  // The first block from `id` on that is not below `key`. Its ring must have one.
  BlockId seek(std::span<Block> blocks, BlockId id, Key key) {
    for (int step = 0; step < steps_between_landmarks; ++step) {
      id = blocks[id].larger;
      if (key_of(blocks[id]) >= key) return id;
    }
    return seek_far(blocks, id, key);
  }

  [[gnu::noinline]] BlockId seek_far(std::span<Block> blocks, BlockId id, Key key) {
    auto ahead = std::ranges::lower_bound(landmarks_, key, {}, &Landmark::first);
    if (ahead != landmarks_.begin() && key_of(blocks[id]) < std::prev(ahead)->first) id = std::prev(ahead)->second;
    for (int step = 1; key_of(blocks[id]) < key; ++step, id = blocks[id].larger) {
      if (step % (2 * steps_between_landmarks) != 0) continue;
      ahead = std::next(landmarks_.emplace(ahead, key_of(blocks[id]), id));
      blocks[id].is_landmark = true;
    }
    return id;
  }

  [[gnu::noinline]] void drop_landmark(std::span<Block> blocks, BlockId id) {
    landmarks_.erase(std::ranges::lower_bound(landmarks_, key_of(blocks[id]), {}, &Landmark::first));
    blocks[id].is_landmark = false;
  }

  BlockId smallest_above(unsigned size_class) const {
    std::size_t word = size_class / 64;
    std::uint64_t bits = occupied_[word] & (~std::uint64_t{1} << (size_class % 64));
    while (bits == 0) {
      if (++word == occupied_.size()) return no_block;
      bits = occupied_[word];
    }
    return smallest_[64 * word + static_cast<std::size_t>(std::countr_zero(bits))];
  }

  std::array<std::uint64_t, classes / 64> occupied_{};
  std::array<BlockId, classes> smallest_{};
  std::vector<Landmark> landmarks_;  // in order
};

}  // namespace memplan
