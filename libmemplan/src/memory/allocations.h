#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/category.h"
#include "base/dtype.h"
#include "base/shape.h"

namespace memplan {

// Where a tensor's bytes are. A card is its index from 0; the host's kinds are negative.
enum class Place : std::int8_t {
  meta = -6,       // nowhere
  mapped = -5,     // file-backed pages of a checkpoint, which the kernel can drop
  untouched = -4,  // host memory that was never written, and so is not resident
  managed = -3,    // CUDA managed memory, outside the allocator: a paged optimizer's state
  pinned = -2,
  host = -1,
  card0 = 0,
};
constexpr Place card(int index) { return static_cast<Place>(index); }
constexpr bool is_card(Place place) { return place >= Place::card0; }

using Stream = std::uint8_t;  // 0 is the default stream
using AllocationId = std::uint32_t;
using ScopeId = std::uint32_t;

// One request to an allocator. Its name is its scope's, a dot, and `what`: "layers.3.mlp" "." "silu".
struct Allocation {
  Bytes bytes = 0;  // as asked for; never 0
  DType dtype = DType::uint8;
  Category category = Category::activations;
  Place place = Place::card0;
  Stream stream = 0;
  const char* what = "";
  Shape shape;

  bool operator==(const Allocation&) const = default;
};

// A run's allocations, in order. Layers, experts and chunks ask for the same few hundred things again and again, so
// each of those is kept once.
class Allocations {
 public:
  std::size_t size() const { return entries_.size(); }
  const Allocation& operator[](AllocationId id) const { return distinct_[entries_[id].distinct]; }
  ScopeId scope_of(AllocationId id) const { return entries_[id].scope; }
  std::size_t distinct_index_of(AllocationId id) const { return entries_[id].distinct; }
  // In no order. One that was relabelled is here under both labels.
  std::span<const Allocation> distinct() const { return distinct_; }

  void reserve(std::size_t count) { entries_.reserve(count); }
  AllocationId add(const Allocation& allocation, ScopeId scope) {
    entries_.push_back({index_of(allocation), scope});
    return static_cast<AllocationId>(entries_.size() - 1);
  }
  // A null `what` keeps the name.
  void relabel(AllocationId id, Category category, const char* what);
  // Adds those of `source` in [begin, end). It may be this very object.
  void append(const Allocations& source, std::size_t begin, std::size_t end);

 private:
  struct Entry {
    std::uint32_t distinct;
    ScopeId scope;
  };
  static constexpr std::uint32_t vacant = ~std::uint32_t{0};

  std::size_t first_slot(const Allocation& allocation) const {
    const std::uint64_t mixed = static_cast<std::uint64_t>(allocation.bytes) * 0xD6E8FEB86659FD93U +
                                reinterpret_cast<std::uintptr_t>(allocation.what) +
                                (static_cast<std::uint64_t>(allocation.category) << 20U);
    return (mixed * 0x9E3779B97F4A7C15U >> 32U) & (slots_.size() - 1);
  }
  std::uint32_t index_of(const Allocation& allocation) {
    std::size_t slot = first_slot(allocation);
    for (; slots_[slot] != vacant; slot = (slot + 1) & (slots_.size() - 1)) {
      if (distinct_[slots_[slot]] == allocation) return slots_[slot];
    }
    return add_distinct(allocation, slot);
  }
  std::uint32_t add_distinct(Allocation allocation, std::size_t slot);

  std::vector<Entry> entries_;
  std::vector<Allocation> distinct_;
  std::vector<std::uint32_t> slots_ = std::vector(1024, vacant);  // a hash table of `distinct_`, half full at most
};

}  // namespace memplan
