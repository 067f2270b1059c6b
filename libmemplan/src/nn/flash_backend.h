#pragma once

#include "torch/tensor.h"

namespace memplan {

// The FlashAttention library as transformers calls it. Shapes are as for `attend`; `mask` is [batch, tokens], or
// `None`.
Tensor flash_backend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask);

}  // namespace memplan
