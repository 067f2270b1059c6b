#pragma once

#include <span>

#include "torch/tensor.h"

namespace memplan {

class Backward;

// Which op ran, whatever it allocates. A figure about an op, such as its cost, is a field here.
struct OpKind {
  const char* name = "";  // a literal: PyTorch's name for it, where it has one
};

// Sees each op that autograd could record, whether or not it does.
class OpWatcher {
 public:
  virtual ~OpWatcher() = default;
  // An input may be `None`.
  virtual void forward(OpKind kind, std::span<const Tensor> inputs) = 0;
  virtual void backward(OpKind kind, const Backward& pass) = 0;
};

}  // namespace memplan
