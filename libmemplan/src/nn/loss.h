#pragma once

#include "nn/batch.h"
#include "spec/architecture.h"
#include "torch/tensor.h"

namespace memplan {

// `hidden[:, logits_to_keep]`
Tensor tokens_to_keep(const Tensor& hidden, const TokenBatch& batch);

// `logits.float()`
Tensor widen_logits(const Tensor& logits);

// The model's own loss: transformers' ForCausalLMLoss.
Tensor causal_lm_loss(const Architecture& architecture, const Tensor& logits, const Tensor& labels);

}  // namespace memplan
