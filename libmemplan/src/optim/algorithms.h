#pragma once

#include <memory>

#include "optim/optimizer.h"

namespace memplan {

// torch.optim's, and transformers' old AdamW.
std::unique_ptr<Algorithm> make_torch_optimizer(Process& process, const Optimizer& settings);
// transformers.Adafactor, with no first moment.
std::unique_ptr<Algorithm> make_adafactor(Process& process);
std::unique_ptr<Algorithm> make_bnb_optimizer(Process& process, const Optimizer& settings);
std::unique_ptr<Algorithm> make_torchao_adamw(Process& process, const Optimizer& settings);
std::unique_ptr<Algorithm> make_schedule_free(Process& process, const Optimizer& settings);
std::unique_ptr<Algorithm> make_muon(Process& process, const Optimizer& settings);
std::unique_ptr<Algorithm> make_batched_muon(Process& process, const Optimizer& settings);
std::unique_ptr<Algorithm> make_adam_mini(Process& process);
// GaLore and APOLLO.
std::unique_ptr<Algorithm> make_projected_adamw(Process& process, const Optimizer& settings);

}  // namespace memplan
