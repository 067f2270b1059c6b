#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "base/bytes.h"

namespace memplan {

// PyTorch's pinned host allocator, after ATen/core/CachingHostAllocator.h. A request is rounded up to a power of two,
// and a freed block is kept for the next request of that size alone, so counting blocks is enough.
class PinnedAllocator {
 public:
  void allocate(Bytes bytes) {
    if (idle_[bucket(bytes)] > 0) {
      --idle_[bucket(bytes)];
    } else {
      held_ += Bytes{1} << bucket(bytes);
    }
  }
  void free(Bytes bytes) { ++idle_[bucket(bytes)]; }
  Bytes held() const { return held_; }

 private:
  static int bucket(Bytes bytes) { return 64 - std::countl_zero(static_cast<std::uint64_t>(bytes - 1)); }

  std::array<std::int64_t, 64> idle_{};
  Bytes held_ = 0;
};

}  // namespace memplan
