#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "memory/recording.h"

namespace memplan {

using Address = std::int64_t;
using BlockId = std::uint32_t;
// It stands for a retired block that is never reused, so a missing neighbour can be read and written like any other.
inline constexpr BlockId no_block = 0;

using PoolId = std::uint16_t;  // twice the stream, plus one for the large pool
enum class BlockState : std::uint8_t { retired, free, allocated, waiting, unmapped };

// A piece of one of the caching allocator's segments.
struct Block {
  Address address = 0;
  Bytes size = 0;
  BlockId previous = no_block;
  BlockId next = no_block;  // of a retired block: the next retired one
  AllocationId owner = 0;
  PoolId pool = 0;
  BlockState state = BlockState::retired;
  bool is_landmark = false;  // of its FreeList

  // Only of a free block: its place in the FreeList, and when it got there, for garbage collection.
  BlockId smaller = no_block;
  BlockId larger = no_block;
  std::uint32_t size_class = 0;
  std::uint32_t entered = 0;
};

}  // namespace memplan
