#pragma once

#include "trainers/trainer.h"

namespace memplan {

// `Trainer.evaluation_loop`
void evaluate(const Job& job, Process& process, Trainer& trainer, const Evaluation& settings);

}  // namespace memplan
