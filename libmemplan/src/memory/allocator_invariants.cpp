#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "memory/caching_allocator.h"

namespace memplan {
namespace {

void require(bool holds, const char* invariant) {
  if (!holds) throw std::logic_error(std::string("allocator invariant broken: ") + invariant);
}

}  // namespace

void CachingAllocator::check_invariants() const {
  Bytes allocated = 0;
  Bytes reserved = 0;
  std::size_t unlisted = 0;
  std::vector<std::pair<Address, Address>> extents;
  for (BlockId id = 0; id < static_cast<BlockId>(blocks_.size()); ++id) {
    const Block& block = blocks_[id];
    if (block.state == State::retired) continue;
    require(block.size > 0 && block.size % block_granule == 0, "sizes are multiples of 512");
    extents.emplace_back(block.address, block.address + block.size);
    const bool idle = block.state == State::free || block.state == State::unmapped;
    if (idle) ++unlisted;
    if (block.state == State::allocated) allocated += block.size;
    if (block.state != State::unmapped) reserved += block.size;
    require(block.previous == no_block || blocks_[block.previous].next == id, "links go both ways");
    if (block.next == no_block) continue;
    const Block& next = blocks_[block.next];
    require(next.state != State::retired && next.previous == id, "links go both ways");
    require(next.address == block.address + block.size && next.pool == block.pool, "neighbours touch, in one pool");
    require(!idle || next.state != block.state, "idle neighbours are merged");
  }
  require(allocated == allocated_ && reserved == reserved_, "the totals are the sums of the blocks");
  require(limit_.is_fraction || reserved <= std::max(limit_.bytes, Bytes{0}), "reserved is within the card");
  std::ranges::sort(extents);
  for (std::size_t i = 1; i < extents.size(); ++i) require(extents[i - 1].second <= extents[i].first, "no overlap");

  std::vector<Block> searched = blocks_;  // a search may leave landmarks
  for (std::size_t pool = 0; pool < pools_.size(); ++pool) {
    FreeList list = pools_[pool].free;
    const std::vector<BlockId> cached = list.at_least(blocks_, block_granule);
    for (std::size_t i = 0; i < cached.size(); ++i) {
      const Block& block = blocks_[cached[i]];
      require(block.state == State::free && block.pool == pool, "a free list holds its pool's free blocks");
      require(i == 0 || FreeList::precedes(blocks_[cached[i - 1]], block), "a free list is sorted");
      require(blocks_[list.best_fit(searched, block.size)].size == block.size, "a search finds its size");
    }
    Address last = -1;
    for (const BlockId id : pools_[pool].unmapped) {
      const Bytes page = page_size(blocks_[id].pool);
      require(is(id, State::unmapped) && address(id) > last, "unmapped blocks are listed by address");
      require(address(id) % page == 0 && size(id) % page == 0, "unmapped blocks are whole pages");
      last = address(id);
    }
    unlisted -= cached.size() + pools_[pool].unmapped.size();
  }
  require(unlisted == 0, "every idle block is listed");
}

}  // namespace memplan
