#pragma once

#include "spec/architecture.h"

namespace memplan {

struct Llama4Details : FamilyDetails {
  bool normalizes_rotated = true;  // queries and keys, in the layers with rotary positions
  bool scales_unrotated = true;    // queries by their position, in the others
};

}  // namespace memplan
