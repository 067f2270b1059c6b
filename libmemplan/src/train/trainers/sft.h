#pragma once

#include <memory>

#include "train/trainers/trainer.h"

namespace memplan {

std::unique_ptr<Trainer> make_sft_trainer(Distribution& model);

}  // namespace memplan
