#pragma once

#include <cstdint>

#include "spec/architecture.h"

namespace memplan {

// The layers with full attention have keys and values of their own.
struct Gemma4Details : FamilyDetails {
  std::int64_t full_kv_heads = 0;
  bool keys_are_values = false;  // in those layers, one projection makes both
};

}  // namespace memplan
