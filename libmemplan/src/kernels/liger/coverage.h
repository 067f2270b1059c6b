#pragma once

#include <string_view>

#include "spec/job.h"

namespace memplan {

// What `use_liger_kernel` replaces in a model that is already built (liger_kernel/transformers/monkey_patch.py).
struct LigerPatch {
  enum Part : unsigned {
    linear_cross_entropy = 1U << 0U,  // the head and the loss as one
    cross_entropy = 1U << 1U,         // the loss alone
    rotary = 1U << 2U,
    gated_mlp = 1U << 3U,
    experts = 1U << 4U,
    norms = 1U << 5U,       // the final one, and each layer's own
    head_norms = 1U << 6U,  // of queries and keys
    // These norms leave the gradient of their output as it is, and make another.
    layer_norms_copy = 1U << 7U,
    final_norm_copies = 1U << 8U,
  };

  std::string_view model_type;
  unsigned parts = 0;

  bool has(Part part) const { return (parts & part) != 0; }
};

// It has no parts for a family that Liger does not know.
LigerPatch liger_patch(const Architecture& architecture);

}  // namespace memplan
