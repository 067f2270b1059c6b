#pragma once

#include "torch/tensor.h"

namespace memplan {

// `F.layer_norm` over the last axis. Autocast makes it fp32. `weight` and `bias` may be `None`.
Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace memplan
