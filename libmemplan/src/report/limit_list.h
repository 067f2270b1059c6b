#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace memplan::report {

struct Limit {
  std::string_view name;  // as in base/limits.h
  std::int64_t most;
  std::string_view what;
};

std::span<const Limit> all_limits();

}  // namespace memplan::report
