#pragma once

#include "torch/tensor.h"

namespace memplan {

// These two take the head's input and its weight, make their gradients in the forward pass, and keep no logits.
// On a card that is small or nearly full, Unsloth may take smaller chunks than these.

// The usual one. `labels` of the tokens are scored.
Tensor unsloth_linear_loss(const Tensor& hidden, const Tensor& weight, std::int64_t labels);

// The older one, which a flattened batch gets within transformers' code.
Tensor unsloth_compiled_loss(const Tensor& hidden, const Tensor& weight);

// Where it does make logits, it scores them as they are, with no copy in fp32.
Tensor unsloth_cross_entropy(const Tensor& logits);

}  // namespace memplan
