#pragma once

#include <string>

#include "estimate/result.h"

// The resources to ask a scheduler for. Comments carry the verdict and the smallest card that would do.
namespace memplan::report {

// #SBATCH lines, for a script that starts one launcher on each node.
std::string slurm_request(const Estimate& estimate);
// A container's `resources` and `volumeMounts`, and its pod's `volumes`, for one pod on each node.
std::string kubernetes_request(const Estimate& estimate);

}  // namespace memplan::report
