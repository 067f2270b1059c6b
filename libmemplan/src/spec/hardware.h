#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"

namespace memplan {

struct Card {
  std::string name;             // empty if the user named none
  int compute_capability = 90;  // major * 10 + minor
  int multiprocessors = 132;
  bool rocm = false;
};

struct Hardware {
  Card card;
  std::string mig_slice;                 // such as "3g.40gb"; empty for a whole card
  std::string node;                      // empty if the user named none
  std::optional<Bytes> gpu_memory;       // of one card, as PyTorch reports it
  std::optional<Bytes> host_memory;      // of one node
  std::optional<Bytes> allocator_limit;  // stands in for the capacity less all that lies outside the allocator
};

}  // namespace memplan
