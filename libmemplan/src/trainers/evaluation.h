#pragma once

#include "trainers/trainer.h"

namespace memplan {

// `Trainer.evaluation_loop`
void evaluate(Process& process, Trainer& trainer, const Evaluation& settings);

}  // namespace memplan
