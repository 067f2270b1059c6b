#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "memory/block.h"

namespace memplan {

// One pool's free blocks in order of size, then address. Each size class, a sixteenth of a power of two, is a sorted
// ring linked through the blocks themselves, and a bitmap tells which classes have any. So the cost of an operation
// hardly grows with the number of blocks, and so of layers.
class FreeList {
 public:
  // The smallest block that holds `bytes`, which is 512 or more, or no_block.
  BlockId best_fit(std::span<const Block> blocks, Bytes bytes) const {
    const unsigned size_class = class_of(bytes);
    BlockId id = smallest_[size_class];
    if (id == no_block) return smallest_above(size_class);
    if (blocks[id].size >= bytes) return id;
    if (blocks[blocks[id].smaller].size < bytes) return smallest_above(size_class);
    while (blocks[id].size < bytes) id = blocks[id].larger;
    return id;
  }

  BlockId after(std::span<const Block> blocks, BlockId id) const {
    const Block& block = blocks[id];
    return block.larger == smallest_[block.size_class] ? smallest_above(block.size_class) : block.larger;
  }

  // A copy, for loops that change the list.
  std::vector<BlockId> at_least(std::span<const Block> blocks, Bytes bytes) const {
    std::vector<BlockId> ids;
    for (BlockId id = best_fit(blocks, bytes); id != no_block; id = after(blocks, id)) ids.push_back(id);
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
      while (precedes(blocks[larger], block)) larger = blocks[larger].larger;
    }
    block.larger = larger;
    block.smaller = blocks[larger].smaller;
    blocks[block.smaller].larger = blocks[larger].smaller = id;
  }

  void erase(std::span<Block> blocks, BlockId id) {
    const Block& block = blocks[id];
    const unsigned size_class = block.size_class;
    if (block.larger == id) {
      smallest_[size_class] = no_block;
      occupied_[size_class / 64] &= ~(std::uint64_t{1} << (size_class % 64));
      return;
    }
    if (smallest_[size_class] == id) smallest_[size_class] = block.larger;
    blocks[block.smaller].larger = block.larger;
    blocks[block.larger].smaller = block.smaller;
  }

  static bool precedes(const Block& a, const Block& b) {
    return a.size != b.size ? a.size < b.size : a.address < b.address;
  }

 private:
  static constexpr unsigned classes = 512;

  // The exponent and four leading bits of the size as a double, counted from 512 bytes.
  static unsigned class_of(Bytes bytes) {
    constexpr int fraction_bits_dropped = 48;
    constexpr auto lowest = std::bit_cast<std::int64_t>(512.0) >> fraction_bits_dropped;
    const auto own = std::bit_cast<std::int64_t>(static_cast<double>(bytes)) >> fraction_bits_dropped;
    return static_cast<unsigned>(std::min<std::uint64_t>(own - lowest, classes - 1));
  }

  BlockId smallest_above(unsigned size_class) const {
    unsigned word = size_class / 64;
    std::uint64_t bits = occupied_[word] & (~std::uint64_t{1} << (size_class % 64));
    while (bits == 0) {
      if (++word == occupied_.size()) return no_block;
      bits = occupied_[word];
    }
    return smallest_[64 * word + std::countr_zero(bits)];
  }

  static constexpr std::array<BlockId, classes> all_empty() {
    std::array<BlockId, classes> ids{};
    ids.fill(no_block);
    return ids;
  }

  std::array<std::uint64_t, classes / 64> occupied_{};
  std::array<BlockId, classes> smallest_ = all_empty();
};

}  // namespace memplan
