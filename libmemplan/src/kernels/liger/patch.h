#pragma once

#include "parallel/distribution.h"

// `use_liger_kernel`

namespace memplan {

// Patches the modules that Liger patches in this family; in a family that it does not know, none.
void apply_liger(CausalLm& model);
// What it patches in the family's Python module, and so in a reference model too.
void apply_liger_to_classes(CausalLm& model);

// The patched model's forward pass, for a batch with labels. With `skip_logits` the head is never called.
Outputs predict_with_liger(Distribution& model, const TokenBatch& batch, bool use_cache, bool skip_logits);
// DPO's fused loss. `hidden` is what the head would be given.
Tensor liger_preference_loss(Distribution& model, const Tensor& hidden);

}  // namespace memplan
