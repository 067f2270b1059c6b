#pragma once

#include "torch/tensor.h"

namespace memplan {

// `activation(gate) * up`, in one kernel.
using GateKernel = Tensor (*)(const Tensor& gate, const Tensor& up);

// A module with a gated activation.
struct Gated {
  GateKernel gate_kernel = nullptr;  // set by a kernel library
};

}  // namespace memplan
