#pragma once

#include "trainers/trainer.h"

namespace memplan {

std::unique_ptr<Trainer> make_llamafactory_trainer(Distribution& model);

}  // namespace memplan
