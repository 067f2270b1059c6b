#pragma once

#include <vector>

#include "advice/estimate.h"
#include "estimate/run.h"
#include "resolve/resolve.h"

namespace memplan {

struct RankWalk {
  RankKind kind;  // a count of 0: the rank that the job asks about, when another stands for its kind
  Walk walk;
};

// One walk for each kind of rank.
std::vector<RankWalk> walk_ranks(const Job& job);

// Turns the walks of a job's ranks into sizes, findings and a verdict.
Estimate assess(ResolvedJob resolved, const std::vector<RankWalk>& walks, const EstimateOptions& options = {});

}  // namespace memplan
