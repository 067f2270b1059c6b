#pragma once

#include <cstddef>
#include <vector>

#include "estimate/result.h"

namespace memplan {

// A finding that no ledger shows. An error ends the run there.
struct TimedFinding {
  Finding finding;
  std::size_t walk = 0;   // its index
  std::size_t event = 0;  // how many of that walk's events come before it
};

// It is given an estimate that has its parameters and its ranks' usage, and no verdict yet.
using Diagnose = std::vector<TimedFinding> (*)(const Estimate& estimate, const std::vector<RankWalk>& walks);

// Turns the walks of a job's ranks into sizes, findings and a verdict.
Estimate assess(ResolvedJob resolved, const std::vector<RankWalk>& walks, Diagnose diagnose,
                const EstimateOptions& options);

}  // namespace memplan
