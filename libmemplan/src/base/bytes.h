#pragma once

#include <cstdint>

#include "base/broken.h"

namespace memplan {

using Bytes = std::int64_t;

inline constexpr Bytes KiB = 1024;
inline constexpr Bytes MiB = 1024 * KiB;
inline constexpr Bytes GiB = 1024 * MiB;

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  if (divisor == 0) broken("a size is divided by zero");
  return (value + divisor - 1) / divisor;
}
constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace memplan
