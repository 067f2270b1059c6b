#pragma once

#include "input/recipes/translation.h"

namespace memplan {

// For a tool that starts its ranks as `ray_num_workers` workers of Ray.
void read_ray_workers(Translation& in);

}  // namespace memplan
