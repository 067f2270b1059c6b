#pragma once

#include "estimate/result.h"

namespace memplan {

// What one card does in one optimizer step.
struct StepCost {
  double flops = 0;               // of the matrix products, attention's included
  double pcie_bytes = 0;          // to and from the host
  double interconnect_bytes = 0;  // received from other cards
};

StepCost step_cost(const Estimate& estimate);

}  // namespace memplan
