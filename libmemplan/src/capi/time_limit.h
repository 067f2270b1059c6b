#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

#include "base/interruption.h"

namespace memplan::capi {

// How long a call may take; by default, any time.
class TimeLimit {
 public:
  TimeLimit() = default;
  explicit TimeLimit(std::int64_t milliseconds) : length_(std::min(std::chrono::milliseconds(milliseconds), longest)) {}

  // Of a call that starts now.
  std::optional<Interruptible::Clock::time_point> deadline() const {
    return length_ ? std::optional(Interruptible::Clock::now() + *length_) : std::nullopt;
  }
  Interruptible start() const { return {deadline(), nullptr}; }

 private:
  static constexpr std::chrono::milliseconds longest = std::chrono::years(100);  // which the clock can still add

  std::optional<std::chrono::milliseconds> length_;
};

}  // namespace memplan::capi
