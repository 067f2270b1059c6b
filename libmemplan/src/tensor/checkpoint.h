#pragma once

#include <functional>

#include "job/job.h"
#include "tensor/tensor.h"

namespace memplan {

// `torch.utils.checkpoint`. What `function` captures stays alive until its backward is done, as its other arguments do.
Tensor checkpoint(Checkpointing kind, std::function<Tensor(const Tensor&)> function, const Tensor& input);

}  // namespace memplan
