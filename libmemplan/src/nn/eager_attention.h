#pragma once

#include "nn/attention_backends.h"

namespace memplan {

Tensor eager_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs,
                       const AttentionOptions& options);

// The end of eager attention, once `weights` are probabilities. Returns [batch, heads, tokens, head size].
Tensor weigh_values(Tensor weights, const Tensor& values, const Inputs& inputs, double dropout_probability);

}  // namespace memplan
