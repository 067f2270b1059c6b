#pragma once

#include "tensor/tensor.h"

namespace memplan {

// `F.scaled_dot_product_attention`, with the kernel that this card and torch pick. The tensors are
// [batch, heads, tokens, head size]; keys and values may have fewer heads. With no mask it is causal.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                                    double dropout);

}  // namespace memplan
