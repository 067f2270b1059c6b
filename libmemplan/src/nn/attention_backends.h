#pragma once

#include "nn/module.h"

namespace memplan {

struct AttentionOptions {
  double dropout = 0;
  bool softcap = false;
  std::int64_t window = 0;  // 0: none
};

// Attention as `attn_implementation` does it. It takes [batch, heads, tokens, head size], with the mask in
// `inputs`, and returns [batch, tokens, heads, head size].
Tensor attend(const ModelSpec& spec, const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs,
              const AttentionOptions& options);

// Keys or values, copied for each of the query heads that share them.
Tensor repeat_kv(const Tensor& x, std::int64_t heads);

}  // namespace memplan
