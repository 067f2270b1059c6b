#pragma once

#include <cstdint>
#include <vector>

namespace memplan {

// The gated delta rule, which most layers of Qwen3-Next and Qwen3.5 have in place of attention.
struct LinearAttention {
  std::int64_t key_heads = 0;
  std::int64_t value_heads = 0;
  std::int64_t key_dim = 0;  // of a head
  std::int64_t value_dim = 0;
  std::int64_t filter_length = 0;
  bool joint_projections = false;  // two projections make all six inputs, a head at a time
  std::vector<bool> layers{};      // which have it
};

}  // namespace memplan
