#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <functional>

namespace memplan::python {

// Runs `work`, which may let go of the GIL, until a signal's handler raises, the time passes (0: never), or `cancel`
// returns true or raises. `cancel` may be None. Call it with the GIL held.
void run_interruptibly(const std::function<void()>& work, std::int64_t timeout_ms = 0,
                       pybind11::handle cancel = pybind11::none());

}  // namespace memplan::python
