#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/category.h"
#include "base/dtype.h"
#include "base/phase.h"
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
  const char* what = "";
  ScopeId scope = 0;
  std::uint32_t shape = 0;  // an index into Recording::shapes
  DType dtype = DType::uint8;
  Category category = Category::activations;
  Place place = Place::card0;
  Stream stream = 0;
};

enum class EventKind : std::uint8_t {
  allocate,
  free,
  // A free of a block that other streams used (record_stream): allocated falls, but the block waits for `release`.
  free_later,
  release,
  empty_cache,
  phase,         // `operand` is the Phase that begins
  milestone,     // `operand` is a Milestone
  batch_begins,  // the first event of a micro-batch; `operand` is its optimizer step, from 0
};

// Moments at which a process's own host memory grows, apart from its tensors.
enum class Milestone : std::uint8_t { cuda_initialized, first_forward, first_backward, first_optimizer_step };

struct Event {
  EventKind kind = EventKind::allocate;
  std::uint32_t operand = 0;  // an AllocationId, unless the kind says otherwise
};

// All that one process does to memory, in order. The walk writes it, and knows nothing of allocators.
struct Recording {
  std::vector<Event> events;
  std::vector<Allocation> allocations;
  std::vector<Shape> shapes;
  std::vector<std::string> scopes;  // module paths; scopes[0] is empty
  int cards = 1;
  bool uses_cudnn_attention = false;
  // A few libraries ask how large the card is. On one of this size or more they all go the same way.
  Bytes ample_card = 0;
  bool went_otherwise = false;
};

}  // namespace memplan
