#pragma once

#include <span>
#include <string_view>

#include "kernels/library.h"
#include "nn/causal_lm.h"

namespace memplan {

// Libraries by their names, in the order in which they patch: a later one replaces an earlier one's kernel.
using KernelNames = std::span<const std::string_view>;

// The library whose kernel the model ends with for this part, or null.
const KernelLibrary* library_for(KernelNames names, const Architecture& model, KernelPart part);

void patch_model(KernelNames names, CausalLm& model);
// Only what is patched in the family's Python module, and so reaches a reference model too.
void patch_classes(KernelNames names, CausalLm& model);

}  // namespace memplan
