#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/category.h"
#include "base/dtype.h"
#include "base/phase.h"
#include "base/shape.h"

namespace memplan {

using CategoryBytes = std::array<Bytes, category_names.size()>;

struct TensorInfo {
  std::string name;
  Shape shape;
  DType dtype{};
  Category category{};
  Bytes bytes = 0;
};

struct FailedAllocation {
  TensorInfo tensor;
  Phase phase{};
  Bytes tried_to_allocate = 0;  // the segment's size, which is what PyTorch prints
  std::size_t event = 0;
  std::int64_t step = 0;  // of the optimizer, from 1; 0 before the first
};

struct PhasePeak {
  Phase phase{};
  Bytes allocated = 0;
  Bytes reserved = 0;
};

// One moment of the run, for drawing it.
struct TimelinePoint {
  std::size_t event = 0;
  Phase phase{};
  CategoryBytes allocated{};
  Bytes reserved = 0;
  Bytes host = 0;  // of the largest process
  Bytes node = 0;  // of all on the first node
};

// What one process does to one card, inside PyTorch's allocator.
struct CardUsage {
  int device = 0;
  Bytes peak_allocated = 0;
  Bytes peak_reserved = 0;
  Bytes least_limit = 0;  // the least that the allocator must be allowed to reserve for the run to finish
  Bytes found_limit = 0;  // the same before the real limit was tried, and so whatever that is
  Phase peak_phase{};
  CategoryBytes at_peak{};
  std::vector<TensorInfo> largest_tensors;  // alive at the peak
  std::vector<PhasePeak> phases;
  std::optional<FailedAllocation> failed_allocation;
  std::vector<TimelinePoint> timeline;  // on request
};

// What a process holds on the host.
struct HostParts {
  CategoryBytes tensors{};
  Bytes libraries = 0;  // the interpreter, and the kernels loaded so far
  Bytes cached = 0;     // freed or rounded up, and kept by the pinned allocator or malloc
};

// One process's private memory, the interpreter and libraries included.
struct HostUsage {
  Bytes peak = 0;
  Bytes pinned = 0;
  Bytes managed = 0;  // the most CUDA managed memory at once; `peak` counts what the card has no room for
  Phase peak_phase{};
  HostParts at_peak;
  Bytes rewritten = 0;  // pageable tensors that outlive a step, and that the next one writes
  std::array<Bytes, phase_names.size()> phase_peaks{};
};

}  // namespace memplan
