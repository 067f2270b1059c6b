#pragma once

#include "spec/architecture.h"
#include "torch/tensor.h"

namespace memplan {

// `logits.float()`
Tensor widen_logits(const Tensor& logits);

// The model's own loss: transformers' ForCausalLMLoss.
Tensor causal_lm_loss(const Architecture& architecture, const Tensor& logits, const Tensor& labels);

}  // namespace memplan
