// CachingAllocator under expandable_segments: a pool is one long range of addresses, backed page by page.
#include <algorithm>

#include "memory/caching_allocator.h"

namespace memplan {
namespace {

// PyTorch's range is 9/8 of the card. Ours must not depend on the card, and is larger than any.
constexpr Bytes range_size = 1024 * GiB;

}  // namespace

Bytes CachingAllocator::expandable_size(BlockId id) const {
  const Block& block = blocks_[id];
  return block.size + (is(block.next, State::unmapped) ? blocks_[block.next].size : 0);
}

// The first of the lowest run of free and unmapped blocks that holds `size`.
BlockId CachingAllocator::find_room(PoolId pool, Bytes size) {
  for (const BlockId hole : pools_[pool].unmapped) {
    const BlockId first = is(blocks_[hole].previous, State::free) ? blocks_[hole].previous : hole;
    Bytes room = 0;
    for (BlockId id = first; room < size && (is(id, State::free) || is(id, State::unmapped)); id = blocks_[id].next) {
      room += blocks_[id].size;
    }
    if (room >= size) return first;
  }
  const Bytes page = page_size(pool);
  const Block range{.address = round_up(next_range_ + 1, page),
                    .size = round_up(std::max(size, range_size), page),
                    .pool = pool,
                    .state = State::unmapped};
  next_range_ = range.address + range.size;
  const BlockId id = new_block();
  blocks_[id] = range;
  return pools_[pool].unmapped.emplace_back(id);
}

Bytes CachingAllocator::missing_pages(PoolId pool, Bytes size) {
  Bytes missing = 0;
  for (BlockId id = find_room(pool, size); size > 0; id = blocks_[id].next) {
    if (is(id, State::unmapped)) missing += round_up(std::min(size, blocks_[id].size), page_size(pool));
    size -= blocks_[id].size;
  }
  return missing;
}

// Backs as many pages as a free block of `size` lacks, and returns that block.
BlockId CachingAllocator::map_pages(PoolId pool, Bytes size) {
  BlockId id = find_room(pool, size);
  while (!is(id, State::free) || blocks_[id].size < size) {
    const bool extends = is(id, State::free);
    BlockId pages = extends ? blocks_[id].next : id;
    const Bytes wanted = round_up(extends ? size - blocks_[id].size : size, page_size(pool));
    if (wanted < blocks_[pages].size) {
      pages = cut_front(pages, wanted);
    } else {
      std::erase(pools_[pool].unmapped, pages);
    }
    account(blocks_[pages], true);
    cache(pages);  // a merged block keeps the id of its lowest part
    if (!extends) id = pages;
  }
  return id;
}

// Gives back the pages that lie wholly inside a free block. Its ragged ends stay cached.
void CachingAllocator::unmap_pages(BlockId id) {
  const Block whole = blocks_[id];
  const Bytes page = page_size(whole.pool);
  const Address begin = round_up(whole.address, page);
  const Address end = (whole.address + whole.size) / page * page;
  if (begin >= end) return;

  Pool& pool = pools_[whole.pool];
  unlist(id);
  if (begin > whole.address) list(cut_front(id, begin - whole.address));
  BlockId hole = id;
  if (end < whole.address + whole.size) {
    hole = cut_front(id, end - begin);
    list(id);
  }
  blocks_[hole].state = State::unmapped;
  account(blocks_[hole], false);

  if (is(blocks_[hole].next, State::unmapped)) {
    std::erase(pool.unmapped, blocks_[hole].next);
    absorb_next(hole);
  }
  if (is(blocks_[hole].previous, State::unmapped)) {
    absorb_next(blocks_[hole].previous);
  } else {
    const auto after = std::ranges::find_if(pool.unmapped, [&](BlockId other) { return address(other) > begin; });
    pool.unmapped.insert(after, hole);
  }
}

}  // namespace memplan
