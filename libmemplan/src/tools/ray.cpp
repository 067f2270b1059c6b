#include "tools/ray.h"

namespace memplan {

void read_ray_workers(Translation& in) {
  in.give("num_processes", "ray_num_workers");
  in.imply("launcher", "torchrun", " starts Ray's workers as torchrun would");
  in.doubt("not-counted", "ray_num_workers",
           "under Ray each worker is a rank; Ray's own memory, and where it puts the workers, are not known");
}

}  // namespace memplan
