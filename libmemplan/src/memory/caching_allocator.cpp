#include "memory/caching_allocator.h"

#include <algorithm>
#include <bit>
#include <cassert>

namespace memplan {

CachingAllocator::CachingAllocator(const AllocatorOptions& options, Limit limit)
    : options_(options), rounds_by_divisions_(std::ranges::max(options.roundup_divisions) > 1), limit_(limit) {}

[[gnu::flatten]] BlockId CachingAllocator::allocate(Bytes bytes, Stream stream, AllocationId owner) {
  const Bytes size = rounded(bytes);
  const auto pool = static_cast<PoolId>(2 * stream + (size > largest_small_request ? 1 : 0));
  if (pool >= pools_.size()) pools_.resize(pool + 1);
  std::optional<std::size_t> index = search(pool, size);
  if (!index) {
    const BlockId fresh = grow(pool, size);
    if (fresh == no_block) return no_block;
    index = index_of(fresh);
  }
  const BlockId id = take(pool, *index, size);
  Block& block = blocks_[id];
  block.state = State::allocated;
  block.owner = owner;
  allocated_ += block.size;
  return id;
}

void CachingAllocator::free(BlockId id) {
  assert(is(id, State::allocated));
  allocated_ -= blocks_[id].size;
  cache(id);
}

void CachingAllocator::free_later(BlockId id) {
  assert(is(id, State::allocated));
  allocated_ -= blocks_[id].size;
  blocks_[id].state = State::waiting;
  ++waiting_;
}

void CachingAllocator::release(BlockId id, AllocationId owner) {
  // Emptying the cache ends every wait, and by now the id may be another block's.
  if (!is(id, State::waiting) || blocks_[id].owner != owner) return;
  --waiting_;
  cache(id);
}

Bytes CachingAllocator::rounded(Bytes bytes) const {
  if (rounds_by_divisions_) {
    const auto floor = std::bit_floor(static_cast<std::uint64_t>(bytes));
    const Bytes divisions = options_.roundup_divisions[std::clamp(std::countr_zero(floor) - 20, 0, 15)];
    if (divisions > 1 && (bytes - 1) / block_granule >= divisions) {
      return round_up(bytes, static_cast<Bytes>(floor) / divisions);
    }
  }
  return (bytes + block_granule - 1) & -block_granule;
}

Bytes CachingAllocator::segment_size(Bytes size) const {
  if (size <= largest_small_request) return small_segment_size;
  return size < 10 * MiB ? options_.large_segment_size : round_up(size, 2 * MiB);
}

inline std::optional<std::size_t> CachingAllocator::search(PoolId pool, Bytes size) {
  large_searches_ += is_large(pool) ? 1 : 0;
  const FreeList& list = pools_[pool].free;
  std::size_t index = list.best_fit(size);
  if (index == list.size()) return std::nullopt;
  if (options_.expandable_segments) {
    while (index + 1 < list.size() && expandable_size(list[index + 1].block) < expandable_size(list[index].block)) {
      ++index;
    }
  }
  const Bytes too_large =
      size < options_.max_split_size ? options_.max_split_size : size + options_.max_non_split_rounding;
  if (list[index].size >= too_large) return std::nullopt;
  return index;
}

// Takes a free block out of the cache, or its low end if the rest is worth keeping.
inline BlockId CachingAllocator::take(PoolId pool, std::size_t index, Bytes size) {
  FreeList& list = pools_[pool].free;
  const BlockId found = list[index].block;
  const Bytes rest = list[index].size - size;
  const bool splits = is_large(pool) && !options_.expandable_segments
                          ? rest > largest_small_request && size < options_.max_split_size
                          : rest >= block_granule;
  if (!splits) {
    list.erase(index);
    return found;
  }
  const BlockId front = cut_front(found, size);
  list.replace_with_smaller(index, entry_of(found));
  return front;
}

// Puts a block into the cache, merged with its free neighbours.
[[gnu::flatten]] void CachingAllocator::cache(BlockId id) {
  Block& block = blocks_[id];
  FreeList& list = pools_[block.pool].free;
  block.state = State::free;
  const bool joins_next = is(block.next, State::free);
  if (is(block.previous, State::free)) {
    if (joins_next) {
      list.erase(index_of(block.next));
      absorb_next(id);
    }
    const BlockId previous = block.previous;
    const std::size_t index = index_of(previous);
    absorb_next(previous);
    list.replace_with_larger(index, entry_of(previous));
  } else if (joins_next) {
    const std::size_t index = index_of(block.next);
    absorb_next(id);
    list.replace_with_larger(index, entry_of(id));
  } else {
    list.insert(entry_of(id));
  }
}

BlockId CachingAllocator::new_block() {
  if (retired_ == no_block) {
    blocks_.emplace_back();
    return static_cast<BlockId>(blocks_.size() - 1);
  }
  const BlockId id = retired_;
  retired_ = blocks_[id].next;
  return id;
}

// Makes a block of the first `size` bytes; `id` keeps the rest.
BlockId CachingAllocator::cut_front(BlockId id, Bytes size) {
  const BlockId front_id = new_block();
  Block& rest = blocks_[id];
  blocks_[front_id] = {rest.address, size, rest.previous, id, 0, rest.pool, rest.state};
  if (rest.previous != no_block) blocks_[rest.previous].next = front_id;
  rest.previous = front_id;
  rest.address += size;
  rest.size -= size;
  return front_id;
}

void CachingAllocator::absorb_next(BlockId id) {
  Block& block = blocks_[id];
  const BlockId next = block.next;
  block.size += blocks_[next].size;
  block.next = blocks_[next].next;
  if (block.next != no_block) blocks_[block.next].previous = id;
  retire(next);
}

void CachingAllocator::retire(BlockId id) {
  blocks_[id].state = State::retired;
  blocks_[id].next = retired_;
  retired_ = id;
}

FreeList::Entry CachingAllocator::entry_of(BlockId id) const {
  const Block& block = blocks_[id];
  return {block.size, block.address, id, large_searches_};
}

std::size_t CachingAllocator::index_of(BlockId id) const {
  const Block& block = blocks_[id];
  return pools_[block.pool].free.position(block.size, block.address);
}

}  // namespace memplan
