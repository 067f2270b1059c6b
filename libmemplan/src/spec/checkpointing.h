#pragma once

#include <cstdint>

namespace memplan {

enum class Checkpointing : std::uint8_t { none, reentrant, non_reentrant };

}  // namespace memplan
