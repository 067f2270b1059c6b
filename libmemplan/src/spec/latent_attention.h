#pragma once

#include <cstdint>

namespace memplan {

// Keys and values, and perhaps queries, pass through a narrow projection. Only a part of each head is rotated, and
// all heads share that part of the key.
struct LatentAttention {
  enum class Rotation : std::uint8_t { complex, interleaved, halves };

  std::int64_t query_rank = 0;  // 0: queries are projected directly
  std::int64_t key_value_rank = 0;
  std::int64_t plain_dim = 0;  // of a head of queries or keys
  std::int64_t rotary_dim = 0;
  std::int64_t value_dim = 0;
  Rotation rotation = Rotation::complex;
};

}  // namespace memplan
