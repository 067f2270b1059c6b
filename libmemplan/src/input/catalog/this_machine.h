#pragma once

#include "input/catalog/catalog.h"

namespace memplan {

struct ThisMachine {
  static constexpr std::string_view name = "this machine";  // of its node

  CardProfile card;  // the smallest of the cards and MIG slices that CUDA_VISIBLE_DEVICES leaves
  NodeProfile node;
  bool cards_differ = false;
  bool larger_by_number = false;  // cards were chosen by their numbers, and a smaller one was passed over
  bool lacks_details = false;     // it has no profile, and nvidia-smi tells only its nominal size
};

// Asks nvidia-smi for the cards, and the cgroup or else the system for the host's memory. Throws InputError.
// The job's own `ids` replace memplan's CUDA_VISIBLE_DEVICES.
ThisMachine probe_this_machine(const Catalog& catalog, const std::vector<std::string>& ids);

}  // namespace memplan
