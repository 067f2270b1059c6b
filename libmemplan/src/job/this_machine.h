#pragma once

#include "job/catalog.h"

namespace memplan {

struct ThisMachine {
  CardProfile card;  // the smallest of those that CUDA_VISIBLE_DEVICES leaves
  NodeProfile node;
};

// Asks nvidia-smi for the cards, and the cgroup or else the system for the host's memory. Throws InputError.
ThisMachine probe_this_machine(const Catalog& catalog);

}  // namespace memplan
