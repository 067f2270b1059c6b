#pragma once

#include "torch/tensor.h"

namespace memplan {

// With `in_place`, the input's gradient is written over the output's.
Tensor unsloth_rms_norm(const Tensor& x, const Tensor& weight, bool in_place);

// Rebinds both to rotated copies. The same kernel norms each head first, if it is given those weights.
void unsloth_rotary(Tensor& query, Tensor& key, const Tensor& query_weight, const Tensor& key_weight);

}  // namespace memplan
