#pragma once

#include <memory>

#include "trainers/trainer.h"

// TRL's trainers, a file each.

namespace memplan {

std::unique_ptr<Trainer> make_sft_trainer(Distribution& model);
std::unique_ptr<Trainer> make_dpo_trainer(Distribution& model);
// ORPO too: its loss differs only in what it does with a few numbers a row.
std::unique_ptr<Trainer> make_cpo_trainer(Distribution& model);
std::unique_ptr<Trainer> make_kto_trainer(Distribution& model);
std::unique_ptr<Trainer> make_reward_trainer(Distribution& model);
// They derive from TRL's.
std::unique_ptr<Trainer> make_llamafactory_trainer(Distribution& model);

}  // namespace memplan
