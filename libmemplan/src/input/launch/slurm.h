#pragma once

#include "input/launch/command.h"

// What `#SBATCH`, `sbatch` and `srun` ask for.
namespace memplan {

// The variables that Slurm sets in an allocation.
NamedWords slurm_variables(const NamedWords& allocation);

// The cards and the host memory of one node.
void add_allocation(const Command& command, Request& request);
void add_slurm_nodes(const Command& command, CommandLayer& layer);
// For `srun python`, whose tasks are the ranks. False if there is only one.
bool add_slurm_tasks(const Command& command, CommandLayer& layer, Request& request);
// For `srun` before a launcher that has been read, which wants one task on each node.
void report_extra_launchers(const Command& command, Request& request);

}  // namespace memplan
