#pragma once

#include <cstdint>
#include <functional>

namespace cli {

// Runs `work`, whose calls of the library all end once `timeout_ms` have passed or `is_cancelled` says so. With 0 there
// is no time limit. What `work` throws passes through.
void run_limited(std::int64_t timeout_ms, std::function<bool()> is_cancelled, std::function<void()> work);

}  // namespace cli
