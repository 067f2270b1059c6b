#pragma once

#include <algorithm>
#include <vector>

#include "optim/trained.h"

namespace memplan {

// Inductor times its kernels for each new shape, and between runs clears the card's L2 cache with a block of that size.
class KernelTuning {
 public:
  void meet(Process& process, const Trained& tensor) {
    constexpr Bytes l2_cache = 60 * MiB;  // an H200's
    if (!is_card(tensor.place) || std::ranges::count(tuned_, tensor.shape) > 0) return;
    tuned_.push_back(tensor.shape);
    scratch(tensor.beside(process, {l2_cache}, DType::uint8, "kernel_tuning"));
  }

 private:
  std::vector<Shape> tuned_;
};

}  // namespace memplan
