#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "memory/free_list.h"
#include "memory/recording.h"
#include "spec/allocator_options.h"

namespace memplan {

// The most that the allocator may reserve.
struct Limit {
  Bytes bytes = unlimited;
  // Set by torch.cuda.set_per_process_memory_fraction, and not by the size of the card. PyTorch then tests it itself,
  // against a whole segment even where it would map less, and garbage_collection_threshold takes effect.
  bool is_fraction = false;
};

// Memory taken from the driver, or given back.
struct SegmentChange {
  Address address = 0;
  Bytes bytes = 0;
  Stream stream = 0;
  bool taken = true;
};

// PyTorch's CUDA caching allocator for one card, after c10/cuda/CUDACachingAllocator.cpp;
// docs/contributing/allocator.md has the rules. Segments are cut into blocks, each linked to its neighbours by index,
// so a copy is a saved state.
class CachingAllocator {
 public:
  // Larger requests go to the large pool, which also leaves a remainder of up to this size on the block.
  static constexpr Bytes largest_small_request = MiB;

  explicit CachingAllocator(const AllocatorOptions& options = {}, Limit limit = {});

  // What it makes of a request before it looks at any block. A replay works this out once for each that differs.
  struct Order {
    Bytes size = 0;
    Bytes too_large = 0;   // a cached block of this size is not given
    Bytes least_rest = 0;  // that is worth cutting off
    std::uint16_t size_class = 0;
    PoolId pool = 0;
  };
  Order order_for(Bytes bytes, Stream stream) const;

  // Returns no_block where PyTorch raises its out-of-memory error. The block keeps `owner` for `release`.
  BlockId allocate(const Order& order, AllocationId owner);
  BlockId allocate(Bytes bytes, Stream stream, AllocationId owner = 0) {
    return allocate(order_for(bytes, stream), owner);
  }
  void free(BlockId id);
  // Frees a block that other streams used. It serves nobody until `release`, or until the cache is emptied.
  void free_later(BlockId id);
  void release(BlockId id, AllocationId owner = 0);
  void empty_cache();

  Bytes allocated() const { return allocated_; }
  Bytes reserved() const { return reserved_; }
  Address address(BlockId id) const { return blocks_[id].address; }
  Bytes size(BlockId id) const { return blocks_[id].size; }
  // What PyTorch prints after "Tried to allocate" when a request of `bytes` fails.
  Bytes tried_to_allocate(Bytes bytes) const { return segment_size(rounded(bytes)); }

  Bytes limit() const { return limit_.bytes; }
  // An elastic limit rises just enough for a request that would otherwise fail.
  void set_limit(Bytes bytes, bool elastic);
  // Whether all that it has done so far would have gone the same way under a fixed limit of `bytes`.
  bool same_under(Bytes bytes) const;
  // The lowest higher limit under which something would have gone otherwise.
  Bytes least_refused() const { return least_refused_; }

  // Addresses are the driver's choice. By default they descend, as cudaMalloc's tend to.
  void place_next_segment(Address address) { placed_ = address; }
  void log_segments_to(std::vector<SegmentChange>* log) { log_ = log; }
  // Slow. Throws std::logic_error if the blocks, the lists and the totals disagree.
  void check_invariants() const;

 private:
  static constexpr Bytes block_granule = 512;
  static constexpr Bytes small_segment_size = 2 * MiB;

  using State = BlockState;

  struct Pool {
    FreeList free;
    std::vector<BlockId> unmapped;  // in order of address
  };

  static bool is_large(PoolId pool) { return pool % 2 == 1; }
  Bytes rounded(Bytes bytes) const;
  Bytes segment_size(Bytes size) const;

  // caching_allocator.cpp: blocks and the cache.
  void add_pools_up_to(PoolId pool);
  BlockId search(const Order& order);
  BlockId least_expandable_from(BlockId id) const;
  BlockId take(BlockId found, const Order& order);
  void add_block();
  BlockId new_block();
  BlockId cut_front(BlockId id, Bytes size);
  void absorb_next(BlockId id);
  void retire(BlockId id);
  void cache(BlockId id);
  bool is(BlockId id, State state) const { return blocks_[id].state == state; }
  void list(BlockId id);
  void unlist(BlockId id);

  // segments.cpp: dealings with the driver.
  BlockId grow(PoolId pool, Bytes size);
  Bytes demand(PoolId pool, Bytes size);
  bool permits(Bytes total);
  BlockId add_segment(PoolId pool, Bytes size);
  bool is_whole_segment(BlockId id) const { return blocks_[id].previous == no_block && blocks_[id].next == no_block; }
  void release_segment(BlockId id);
  bool release_oversize(PoolId pool, Bytes size);
  void collect_garbage();
  void account(const Block& range, bool taken);

  // expandable_segments.cpp
  Bytes page_size(PoolId pool) const { return is_large(pool) ? options_.large_segment_size : small_segment_size; }
  Bytes expandable_size(BlockId id) const;
  BlockId find_room(PoolId pool, Bytes size);
  Bytes missing_pages(PoolId pool, Bytes size);
  BlockId map_pages(PoolId pool, Bytes size);
  void unmap_pages(BlockId id);

  AllocatorOptions options_;
  bool rounds_by_divisions_ = false;
  Limit limit_;
  bool elastic_ = false;
  Bytes most_permitted_ = 0;
  Bytes least_refused_ = unlimited;

  std::vector<Block> blocks_ = std::vector<Block>(1);
  std::vector<Pool> pools_;
  PoolId pool_count_ = 0;             // pools_.size() would divide, for each allocation
  std::uint32_t large_searches_ = 0;  // the clock by which cached blocks age
  BlockId retired_ = no_block;
  int waiting_ = 0;
  Bytes allocated_ = 0;
  Bytes reserved_ = 0;

  Address lowest_segment_ = 0x7f00'0000'0000;
  Address next_range_ = 0;  // expandable segments ascend
  std::optional<Address> placed_;
  std::vector<SegmentChange>* log_ = nullptr;
};

}  // namespace memplan
