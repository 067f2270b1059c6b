#pragma once

#include <cstdint>

#include "spec/architecture.h"

// What the families with LayerNorm and an MLP without a gate need beyond the common traits.
namespace memplan {

struct Gpt2Details : FamilyDetails {
  bool upcasts_scores = false;  // reorder_and_upcast_attn
};

struct OptDetails : FamilyDetails {
  std::int64_t embedding_width = 0;  // projected in and out, if it is not the hidden size
  bool has_final_norm = true;
};

struct NeoxDetails : FamilyDetails {
  bool parallel = true;  // attention and MLP both read the layer's input
};

struct FalconDetails : FamilyDetails {
  bool grouped = false;  // new_decoder_architecture: each group of query heads is followed by its key and value
  bool multi_query = true;
  bool parallel = true;
  bool two_norms = false;  // attention and MLP run in parallel, after a norm each
};

}  // namespace memplan
