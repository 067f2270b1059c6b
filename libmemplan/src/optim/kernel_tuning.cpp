#include "optim/kernel_tuning.h"

#include <algorithm>

namespace memplan {

void KernelTuning::run(Process& process, const Trained& tensor, Bytes held, const std::vector<Bytes>& overwritten) {
  constexpr Bytes l2_cache = 60 * MiB;  // an H200's, which is cleared between runs with a block of that size
  constexpr int variants = 2;
  most_held_ = std::max(most_held_, held);
  if (!is_card(tensor.place) || std::ranges::count(tuned_, tensor.shape) > 0) return;
  tuned_.push_back(tensor.shape);
  const Scoped label(process.label, {tensor.scope, Category::workspace});
  const auto block = [&](Bytes size, Place place) {
    return empty(process, {size}, DType::uint8, place, "kernel_tuning");
  };
  for (int variant = 0; variant < variants; ++variant) {
    Bytes room = most_held_ - held;
    Bytes on_card = l2_cache;
    std::vector<Tensor> blocks{block(l2_cache, tensor.place)};
    for (const Bytes size : overwritten) {
      const bool fits = size <= room;
      blocks.push_back(block(size, fits ? tensor.place : Place::pinned));
      if (!fits) continue;
      room -= size;
      on_card += size;
    }
    most_held_ = std::max(most_held_, held + on_card);
  }
}

}  // namespace memplan
