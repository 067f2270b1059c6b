#pragma once

#include <span>

#include "optim/trained.h"

namespace memplan {

// `clip_grad_norm_`: torch's, or with `by_fsdp1` that one's own. Scaling the gradients, as unscaling them for fp16, is
// done in place.
void clip_gradients(Process& process, std::span<const Trained> tensors, bool by_fsdp1);

}  // namespace memplan
