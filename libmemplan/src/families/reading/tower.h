#pragma once

#include "spec/architecture.h"
#include "spec/tower.h"

namespace memplan {

// Throws InputError for one so large that sums of its bytes could overflow.
void add_tower(Architecture& model, Tower tower);

}  // namespace memplan
