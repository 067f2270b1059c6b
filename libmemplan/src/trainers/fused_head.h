#pragma once

#include "parallel/distribution.h"

namespace memplan {

// `model(..., fused_lm_head=True)`: the sum of the labels' log-probabilities as `loss`, and no logits.
Outputs predict_fused(Distribution& model, const TokenBatch& batch);

}  // namespace memplan
