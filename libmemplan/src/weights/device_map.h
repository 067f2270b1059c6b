#pragma once

#include <unordered_map>
#include <vector>

#include "nn/causal_lm.h"
#include "spec/job.h"

namespace memplan {

// The modules that a device map never splits, in order: the layers, and each other one with parameters of its own.
std::vector<Module*> unsplit_modules(CausalLm& model);

// Which card each parameter is loaded onto: `get_balanced_memory` and `infer_auto_device_map`.
class DeviceLayout {
 public:
  // Raises a fault, or throws Unsupported, if a module finds no room on a card.
  DeviceLayout(const Job& job, CausalLm& model, DeviceMap map);

  Place place_of(const Parameter& parameter) const;
  int cards() const { return cards_; }

 private:
  std::unordered_map<const Parameter*, Place> places_;  // empty: all on the first card
  int cards_ = 1;
};

}  // namespace memplan
