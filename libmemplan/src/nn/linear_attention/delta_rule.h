#pragma once

#include "torch/tensor.h"

namespace memplan {

struct DeltaRuleInputs {
  Tensor query;  // these three: [batch, tokens, heads, head size]
  Tensor key;
  Tensor value;
  Tensor beta;  // these two: [batch, tokens, heads]
  Tensor decay;
};

// transformers' `torch_chunk_gated_delta_rule`. The result is shaped as the values.
Tensor chunked_delta_rule(const DeltaRuleInputs& inputs);

}  // namespace memplan
