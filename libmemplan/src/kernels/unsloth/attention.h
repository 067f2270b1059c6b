#pragma once

#include "nn/module.h"

namespace memplan {

// Both take [batch, heads, tokens, head size], and return [batch, tokens, heads * head size].

// Of its own forward passes, which need a mask only for rows longer than a `window` above 0.
Tensor unsloth_attention(const Tensor& query, const Tensor& key, const Tensor& value, const RowLayout& layout,
                         std::int64_t window);

// Within transformers' code.
Tensor unsloth_patched_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs,
                                 bool flex);

}  // namespace memplan
