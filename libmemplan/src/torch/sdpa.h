#pragma once

#include "torch/tensor.h"

namespace memplan {

// `F.scaled_dot_product_attention`, with the kernel that this card and torch pick. The tensors are
// [batch, heads, tokens, head size]. With no mask it is causal. Keys and values may have fewer heads; without
// `enable_gqa` they have one, which is broadcast.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                                    double dropout, bool enable_gqa = true);

}  // namespace memplan
