#pragma once

#include "input/launch/command.h"

// The tools' rows in the table of launchers.
namespace memplan {

void read_axolotl_command(const Command& command, Request& request);
// `axolotl.cli.train`, as a launcher starts it.
void read_axolotl_module(const Command& command, Request& request);
void read_llamafactory_command(const Command& command, Request& request);
// A script such as its src/train.py, known by its options or its file. False, with nothing added, for any other.
bool read_llamafactory_script(const Command& command, Request& request);

}  // namespace memplan
