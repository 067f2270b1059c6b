#pragma once

#include <memory>

#include "trainers/trainer.h"

namespace memplan {

// Trainer or SFTTrainer as Unsloth rewrites them: the model's fused loss, and no metrics of logits.
std::unique_ptr<Trainer> make_unsloth_trainer(Distribution& model);

}  // namespace memplan
