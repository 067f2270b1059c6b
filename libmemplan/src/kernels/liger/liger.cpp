// Liger, as liger_kernel/transformers/monkey_patch.py applies it.
#include "kernels/library.h"
#include "kernels/liger/kernels.h"

namespace memplan {

KernelLibrary liger_library() {
  return {
      .name = "liger",
      .setting = "use_liger_kernel",
      .known_to_trl = true,
      .covers = [](const Architecture& model, KernelPart part) { return model.family.is_patched("liger", part); },
      .norm = [](const Tensor& x, const Tensor& weight) { return liger_rms_norm(x, weight, /*in_place=*/true); },
      .norm_that_copies = [](const Tensor& x,
                             const Tensor& weight) { return liger_rms_norm(x, weight, /*in_place=*/false); },
      .layer_norm = liger_layer_norm,
      .gate = liger_gate,
      .experts = liger_experts,
      .rotary = liger_rotary,
      .cross_entropy = liger_cross_entropy,
      .linear_cross_entropy = liger_linear_cross_entropy,
  };
}

}  // namespace memplan
