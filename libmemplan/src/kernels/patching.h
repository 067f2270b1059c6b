#pragma once

#include <span>

#include "kernels/library.h"
#include "nn/causal_lm.h"

namespace memplan {

// Libraries in the order in which they patch: a later one replaces an earlier one's kernel.
using KernelChoices = std::span<const KernelChoice>;

// The library whose kernel the model ends with for this part, or null.
const KernelLibrary* library_for(KernelChoices choices, const Architecture& model, KernelPart part);

bool leaves_out(KernelChoices choices, KernelPart part);

void patch_model(KernelChoices choices, CausalLm& model);
// Only what is patched in the family's Python module, and so reaches a reference model too.
void patch_classes(KernelChoices choices, CausalLm& model);

}  // namespace memplan
