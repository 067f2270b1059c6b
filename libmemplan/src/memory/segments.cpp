// CachingAllocator: taking segments from the driver, and giving them back under a limit.
#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "memory/caching_allocator.h"

namespace memplan {

void CachingAllocator::set_limit(Bytes bytes, bool elastic) {
  limit_.bytes = bytes;
  elastic_ = elastic;
}

bool CachingAllocator::same_under(Bytes bytes) const {
  return most_permitted_ <= bytes && (least_refused_ == unlimited || bytes < least_refused_);
}

// Returns a cached block that holds `size`, made of new memory. Like PyTorch, it does not search the cache again.
[[gnu::noinline]] BlockId CachingAllocator::grow(PoolId pool, Bytes size) {
  if (limit_.is_fraction && options_.garbage_collection_threshold > 0) collect_garbage();
  if (!permits(demand(pool, size)) && !(release_oversize(pool, size) && permits(demand(pool, size)))) {
    empty_cache();
    const Bytes total = demand(pool, size);
    if (elastic_) limit_.bytes = std::max(limit_.bytes, total);
    if (!permits(total)) return no_block;
  }
  return options_.expandable_segments ? map_pages(pool, size) : add_segment(pool, size);
}

// The limit that it takes to grow by a block of `size`.
Bytes CachingAllocator::demand(PoolId pool, Bytes size) {
  return reserved_ +
         (options_.expandable_segments && !limit_.is_fraction ? missing_pages(pool, size) : segment_size(size));
}

bool CachingAllocator::permits(Bytes total) {
  if (total > limit_.bytes) {
    least_refused_ = std::min(least_refused_, total);
    return false;
  }
  most_permitted_ = std::max(most_permitted_, total);
  return true;
}

BlockId CachingAllocator::add_segment(PoolId pool, Bytes size) {
  const Bytes bytes = segment_size(size);
  lowest_segment_ -= bytes;
  const BlockId id = new_block();
  blocks_[id] = {.address = placed_.value_or(lowest_segment_), .size = bytes, .pool = pool};
  placed_.reset();
  account(blocks_[id], true);
  cache(id);
  return id;
}

void CachingAllocator::release_segment(BlockId id) {
  unlist(id);
  account(blocks_[id], false);
  retire(id);
}

void CachingAllocator::account(const Block& range, bool taken) {
  reserved_ += taken ? range.size : -range.size;
  if (log_ != nullptr) log_->push_back({range.address, range.size, static_cast<Stream>(range.pool / 2), taken});
}

[[gnu::noinline]] void CachingAllocator::empty_cache() {
  for (BlockId id = 0; waiting_ > 0; ++id) {
    if (is(id, State::waiting)) release(id, blocks_[id].owner);
  }
  for (Pool& pool : pools_) {
    if (options_.expandable_segments) {
      for (const BlockId id : pool.free.at_least(blocks_, small_segment_size)) unmap_pages(id);
      continue;
    }
    for (BlockId next = pool.free.best_fit(blocks_, small_segment_size); next != no_block;) {
      const BlockId id = std::exchange(next, pool.free.after(blocks_, next));
      if (is_whole_segment(id)) release_segment(id);
    }
  }
}

// Gives back just enough of the blocks that max_split_size_mb kept whole. Returns whether there were enough.
bool CachingAllocator::release_oversize(PoolId pool, Bytes size) {
  if (options_.max_split_size == unlimited || options_.expandable_segments) return false;
  FreeList& cached = pools_[pool].free;
  const Bytes wanted = std::max(size, options_.max_split_size);
  std::vector<BlockId> oversize = cached.at_least(blocks_, options_.max_split_size);
  const auto best = std::ranges::find(oversize, cached.best_fit(blocks_, wanted));
  if (best != oversize.end()) oversize.erase(best + 1, oversize.end());
  Bytes released = 0;
  for (auto id = oversize.rbegin(); id != oversize.rend() && released < wanted; ++id) {
    if (!is_whole_segment(*id)) continue;
    released += blocks_[*id].size;
    release_segment(*id);
  }
  return released >= wanted;
}

// Gives back the wholly free large segments of at least the mean age, until reserved is under the threshold.
void CachingAllocator::collect_garbage() {
  // The threshold follows the limit, so no other limit is sure to give the same run.
  most_permitted_ = std::max(most_permitted_, limit_.bytes);
  if (limit_.bytes == unlimited) return;
  least_refused_ = std::min(least_refused_, limit_.bytes + 1);

  const auto for_each_idle_segment = [this](const auto& visit) {
    for (std::size_t pool = 1; pool < pools_.size(); pool += 2) {
      for (const BlockId id : pools_[pool].free.at_least(blocks_, small_segment_size)) {
        if (is_whole_segment(id)) visit(id, std::int64_t{large_searches_ - blocks_[id].entered});
      }
    }
  };
  const auto threshold = static_cast<Bytes>(options_.garbage_collection_threshold * static_cast<double>(limit_.bytes));
  while (reserved_ > threshold && !options_.expandable_segments) {
    std::int64_t total_age = 0;
    std::int64_t count = 0;
    for_each_idle_segment([&](BlockId, std::int64_t age) {
      total_age += age;
      ++count;
    });
    if (count == 0) return;
    for_each_idle_segment([&](BlockId id, std::int64_t age) {
      if (age * count >= total_age) release_segment(id);
    });
  }
}

}  // namespace memplan
