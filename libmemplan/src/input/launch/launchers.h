#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "input/launch/command.h"

// Programs that start training. A new one is a row in the table of launchers.cpp, and a function that adds layers.
namespace memplan {

struct LauncherKind {
  std::string_view names;  // of the program, and of its modules for `python -m`
  void (*read)(const Command& command, Request& request);
  std::string_view overwrites;  // variables that it sets whatever they held
  std::string_view subcommand;  // if not empty, only these train
  bool starts_ranks = true;
};

inline constexpr std::string_view set_by_accelerate = "ACCELERATE_MIXED_PRECISION ACCELERATE_DYNAMO_BACKEND";

// Null for a program that starts no job.
const LauncherKind* launcher_named(std::string_view program);
// "python, torchrun, ... or llamafactory-cli"
std::string launchers_in_words();
// "torchrun" for "/opt/env/bin/torchrun", and "python" for "python3.11".
std::string program_name(const Word& word);
bool is_launcher(std::string_view program);

// Takes `env`, `srun`, `nohup`, `uv run`, leading variables and the like off the front, and keeps what they set.
void unwrap(Command& command);

// Adds an unwrapped command: Slurm's allocation, the environment, and what its launcher makes of the rest.
void read_launch(Command command, Request& request);

// For a launcher: what it starts, from word `first` on. That is another launcher, or else a training script.
void read_started(const Command& command, std::size_t first, Request& request);
// The same as take_options, for a launcher whose options may be broken up by unknown words.
Options take_launcher_options(const Command& command, std::size_t& next, std::string_view switches, Request& request);

// The rows of the table. Each gets its command with the program, or the module, as the first word.
void read_python(const Command& command, Request& request);
void read_torchrun(const Command& command, Request& request);
void read_deepspeed_launcher(const Command& command, Request& request);
void read_accelerate_command(const Command& command, Request& request);
void read_trl(const Command& command, Request& request);

// `accelerate launch` with these options, up to the script.
void add_accelerate_launch(const Command& command, const Options& options, Request& request);
// A training script with its options, as HfArgumentParser and TrlParser read them.
void read_training_script(const Command& command, Request& request);
// Such options alone, as one layer.
void add_script_options(const Command& command, const Options& options, Request& request);

// Whether an unknown word counts the machine's cards, as `$(nvidia-smi -L | wc -l)` does.
bool counts_cards(const Word& word);

}  // namespace memplan
