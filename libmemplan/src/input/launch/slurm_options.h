#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "input/launch/command.h"

// Slurm's options, read into a command's allocation. Besides their long names, that has `gres` for the cards in --gres,
// `gpu_type`, `card_share` for a part of a card, and in a step `mem_of_job`.
namespace memplan {

// The `#SBATCH` lines of a script, which yield to what `context` has from sbatch's own options.
void read_sbatch_lines(const std::string& script, Command& context);
// These read from word `next` on. The first returns the text of `--wrap`.
std::optional<Word> take_sbatch_options(Command& command, std::size_t& next);
void take_srun_options(Command& command, std::size_t& next);

}  // namespace memplan
