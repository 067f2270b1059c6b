#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>

// Ending a call early, at its time limit or at its caller's word.
namespace memplan {

// It is no InputError, so that nothing which tries a job and passes over its faults can swallow it.
class Interrupted : public std::runtime_error {
 public:
  enum class Cause : std::uint8_t { timed_out, cancelled };

  explicit Interrupted(Cause cause);
  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

// While one lives, the work of its thread can be interrupted. They nest, and the outer ones hold too.
class [[nodiscard]] Interruptible {
 public:
  using Clock = std::chrono::steady_clock;

  Interruptible(std::optional<Clock::time_point> deadline, std::function<bool()> is_cancelled);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  friend void stop_if_interrupted();

  std::optional<Clock::time_point> deadline_;
  std::function<bool()> is_cancelled_;
  const Interruptible* outer_;
};

// Throws Interrupted if the call should end. Long work calls it at least every few milliseconds, and never from a
// destructor. It may read the clock, so it is not for the innermost loops.
void stop_if_interrupted();

}  // namespace memplan
