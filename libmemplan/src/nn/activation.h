#pragma once

#include "spec/architecture.h"
#include "torch/tensor.h"

namespace memplan {

// transformers' `ACT2FN`.
Tensor activate(Activation activation, const Tensor& x);

// `x = cap * tanh(x / cap)`, in three statements.
void softcap(Tensor& x, const char* what);

}  // namespace memplan
