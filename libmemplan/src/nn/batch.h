#pragma once

#include "torch/tensor.h"

namespace memplan {

// What the collator hands to the model. Any but `ids` may be `None`.
struct TokenBatch {
  Tensor ids;
  Tensor labels;
  Tensor attention_mask;
  Tensor position_ids;  // given if a row holds several sequences
  bool padded = false;  // the attention mask holds a zero

  // Without position ids, all rows share one table of positions.
  std::int64_t position_rows() const { return position_ids ? position_ids.size(0) : 1; }
};

}  // namespace memplan
