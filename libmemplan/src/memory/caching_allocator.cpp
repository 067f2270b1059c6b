#include "memory/caching_allocator.h"

#include <algorithm>
#include <bit>
#include <cassert>

namespace memplan {

CachingAllocator::CachingAllocator(const AllocatorOptions& options, Limit limit)
    : options_(options), rounds_by_divisions_(std::ranges::max(options.roundup_divisions) > 1), limit_(limit) {}

CachingAllocator::Order CachingAllocator::order_for(Bytes bytes, Stream stream) const {
  const Bytes size = rounded(bytes);
  const bool is_oversize = size >= options_.max_split_size;
  const bool large = size > largest_small_request;
  const Bytes least_large_rest = is_oversize ? unlimited : largest_small_request + 1;
  return {.size = size,
          .too_large = is_oversize ? size + options_.max_non_split_rounding : options_.max_split_size,
          .least_rest = large && !options_.expandable_segments ? least_large_rest : block_granule,
          .size_class = static_cast<std::uint16_t>(FreeList::class_of(size)),
          .pool = static_cast<PoolId>(2 * stream + (large ? 1 : 0))};
}

[[gnu::flatten]] BlockId CachingAllocator::allocate(const Order& order, AllocationId owner) {
  if (order.pool >= pool_count_) add_pools_up_to(order.pool);
  BlockId found = search(order);
  if (found == no_block) [[unlikely]] {
    found = grow(order.pool, order.size);
    if (found == no_block) return no_block;
  }
  const BlockId id = take(found, order);
  Block& block = blocks_[id];
  block.state = State::allocated;
  block.owner = owner;
  allocated_ += block.size;
  return id;
}

[[gnu::flatten]] void CachingAllocator::free(BlockId id) {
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

[[gnu::noinline]] void CachingAllocator::add_pools_up_to(PoolId pool) {
  pool_count_ = pool + 1;
  pools_.resize(pool_count_);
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

inline BlockId CachingAllocator::search(const Order& order) {
  large_searches_ += is_large(order.pool) ? 1 : 0;
  BlockId id = pools_[order.pool].free.best_fit(blocks_, order.size, order.size_class);
  if (options_.expandable_segments && id != no_block) id = least_expandable_from(id);
  return blocks_[id].size < order.too_large ? id : no_block;
}

[[gnu::noinline]] BlockId CachingAllocator::least_expandable_from(BlockId id) const {
  const FreeList& cached = pools_[blocks_[id].pool].free;
  for (;;) {
    const BlockId next = cached.after(blocks_, id);
    if (next == no_block || expandable_size(next) >= expandable_size(id)) return id;
    id = next;
  }
}

// Takes a free block out of the cache, or its low end if the rest is worth keeping.
inline BlockId CachingAllocator::take(BlockId found, const Order& order) {
  FreeList& cached = pools_[order.pool].free;
  cached.erase(blocks_, found);
  if (blocks_[found].size - order.size < order.least_rest) return found;
  const BlockId front = cut_front(found, order.size);
  blocks_[found].entered = large_searches_;
  cached.insert(blocks_, found);
  return front;
}

// Puts a block into the cache, merged with its free neighbours.
[[gnu::flatten]] void CachingAllocator::cache(BlockId id) {
  Block& block = blocks_[id];
  FreeList& cached = pools_[block.pool].free;
  block.state = State::free;
  if (is(block.next, State::free)) {
    cached.erase(blocks_, block.next);
    absorb_next(id);
  }
  if (is(block.previous, State::free)) {
    id = block.previous;
    cached.erase(blocks_, id);
    absorb_next(id);
  }
  blocks_[id].entered = large_searches_;
  cached.insert(blocks_, id);
}

[[gnu::noinline]] void CachingAllocator::add_block() {
  retired_ = static_cast<BlockId>(blocks_.size());
  blocks_.emplace_back();
}

BlockId CachingAllocator::new_block() {
  if (retired_ == no_block) [[unlikely]] {
    add_block();
  }
  const BlockId id = retired_;
  retired_ = blocks_[id].next;
  return id;
}

// Makes a block of the first `size` bytes; `id` keeps the rest.
BlockId CachingAllocator::cut_front(BlockId id, Bytes size) {
  const BlockId front_id = new_block();
  Block& rest = blocks_[id];
  Block& front = blocks_[front_id];
  front.address = rest.address;
  front.size = size;
  front.previous = rest.previous;
  front.next = id;
  front.pool = rest.pool;
  front.state = rest.state;
  blocks_[rest.previous].next = front_id;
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
  blocks_[block.next].previous = id;
  retire(next);
}

void CachingAllocator::retire(BlockId id) {
  blocks_[id].state = State::retired;
  blocks_[id].next = retired_;
  retired_ = id;
}

void CachingAllocator::list(BlockId id) {
  blocks_[id].entered = large_searches_;
  pools_[blocks_[id].pool].free.insert(blocks_, id);
}

void CachingAllocator::unlist(BlockId id) { pools_[blocks_[id].pool].free.erase(blocks_, id); }

}  // namespace memplan
