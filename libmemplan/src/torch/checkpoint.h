#pragma once

#include <functional>
#include <initializer_list>

#include "spec/checkpointing.h"
#include "torch/tensor.h"

namespace memplan {

// `torch.utils.checkpoint`. What `function` captures stays alive until its backward is done. `arguments` are those of
// them that it was given by position: they are saved as `input` is, and so are offloaded with it.
Tensor checkpoint(Checkpointing kind, std::function<Tensor(const Tensor&)> function, const Tensor& input,
                  std::initializer_list<Tensor> arguments = {});

}  // namespace memplan
