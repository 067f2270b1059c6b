#pragma once

#include <memory>

#include "optim/optimizer.h"

namespace memplan {

// torch.optim's, and transformers' old AdamW.
std::unique_ptr<Algorithm> make_torch_optimizer(Process& process, const Optimizer& settings);
// transformers.Adafactor, with no first moment.
std::unique_ptr<Algorithm> make_adafactor(Process& process);
std::unique_ptr<Algorithm> make_bnb_optimizer(Process& process, const Optimizer& settings);

}  // namespace memplan
