#include <algorithm>
#include <array>

#include "kernels/library.h"

namespace memplan {

KernelLibrary liger_library();

std::span<const KernelLibrary> kernel_libraries() {
  static const std::array known = {liger_library()};
  return known;
}

const KernelLibrary* kernel_library(std::string_view name) {
  const std::span<const KernelLibrary> known = kernel_libraries();
  const auto found = std::ranges::find(known, name, &KernelLibrary::name);
  return found != known.end() ? &*found : nullptr;
}

}  // namespace memplan
