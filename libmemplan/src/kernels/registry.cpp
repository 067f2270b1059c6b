#include <algorithm>
#include <array>

#include "kernels/library.h"

namespace memplan {

KernelLibrary liger_library();
KernelLibrary cut_cross_entropy_library();
KernelLibrary cut_cross_entropy_fp32_library();
KernelLibrary tiled_mlp_library();
KernelLibrary lora_mlp_library();
KernelLibrary lora_qkv_library();
KernelLibrary lora_output_library();

std::span<const KernelLibrary> kernel_libraries() {
  static const std::array known = {
      liger_library(),       cut_cross_entropy_library(), cut_cross_entropy_fp32_library(),
      tiled_mlp_library(),   lora_mlp_library(),          lora_qkv_library(),
      lora_output_library(),
  };
  return known;
}

const KernelLibrary* kernel_library(std::string_view name) {
  const std::span<const KernelLibrary> known = kernel_libraries();
  const auto found = std::ranges::find(known, name, &KernelLibrary::name);
  return found != known.end() ? &*found : nullptr;
}

}  // namespace memplan
