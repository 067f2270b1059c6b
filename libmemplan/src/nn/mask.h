#pragma once

#include <cstdint>

#include "nn/batch.h"
#include "spec/model_spec.h"

namespace memplan {

// The mask that the attention kernel gets, or `None` if being causal is all that it needs. `window` is 0 for none.
Tensor causal_mask(const ModelSpec& spec, const TokenBatch& batch, const Tensor& embeddings, std::int64_t window);

}  // namespace memplan
