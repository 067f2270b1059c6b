#pragma once

#include "nn/blocks.h"

namespace memplan::learned {

// Builds a learned family's modules from its profile.
Blocks learned_blocks();

}  // namespace memplan::learned
