#include "base/interruption.h"

#include <utility>

namespace memplan {
namespace {

// Set only during a call, so calls share nothing. As an argument, it would pass through every op and reader.
thread_local const Interruptible* innermost = nullptr;

}  // namespace

Interrupted::Interrupted(Cause cause)
    : std::runtime_error(cause == Cause::timed_out ? "the time limit passed" : "the call was cancelled"),
      cause_(cause) {}

Interruptible::Interruptible(std::optional<Clock::time_point> deadline, std::function<bool()> is_cancelled)
    : deadline_(deadline), is_cancelled_(std::move(is_cancelled)), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

void stop_if_interrupted() {
  for (const Interruptible* call = innermost; call != nullptr; call = call->outer_) {
    if (call->is_cancelled_ && call->is_cancelled_()) throw Interrupted(Interrupted::Cause::cancelled);
    if (call->deadline_ && Interruptible::Clock::now() >= *call->deadline_) {
      throw Interrupted(Interrupted::Cause::timed_out);
    }
  }
}

}  // namespace memplan
