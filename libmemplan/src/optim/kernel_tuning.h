#pragma once

#include <vector>

#include "optim/trained.h"

namespace memplan {

// Inductor times a kernel's variants when it first meets a shape. Meanwhile it keeps a copy of all that the kernel
// overwrites: on the card while that sets no new peak, and pinned on the host otherwise. Only this step's own peak is
// known here, so a real job may pin less.
class KernelTuning {
 public:
  // `held` is what the step has allocated on the card so far, and still holds. `overwritten` has each argument's size.
  void run(Process& process, const Trained& tensor, Bytes held, const std::vector<Bytes>& overwritten);

 private:
  std::vector<Shape> tuned_;
  Bytes most_held_ = 0;
};

}  // namespace memplan
