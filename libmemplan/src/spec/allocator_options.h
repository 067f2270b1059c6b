#pragma once

#include <array>
#include <limits>
#include <string_view>

#include "base/bytes.h"

namespace memplan {

inline constexpr Bytes unlimited = std::numeric_limits<Bytes>::max();

// PYTORCH_CUDA_ALLOC_CONF.
struct AllocatorOptions {
  bool expandable_segments = false;
  Bytes large_segment_size = 20 * MiB;
  Bytes max_split_size = unlimited;
  Bytes max_non_split_rounding = 20 * MiB;
  double garbage_collection_threshold = 0;    // 0: off
  std::array<Bytes, 16> roundup_divisions{};  // for each doubling of the size from 1 MiB; 0 or 1: off

  bool operator==(const AllocatorOptions&) const = default;
};

// Throws InputError for text that PyTorch would reject, and Unsupported for an option that is not modelled.
AllocatorOptions parse_allocator_options(std::string_view text);

}  // namespace memplan
