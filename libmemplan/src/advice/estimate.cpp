#include "advice/estimate.h"

#include <algorithm>
#include <utility>

#include "advice/assess.h"

namespace memplan {

std::vector<RankWalk> walk_ranks(const Job& job) {
  std::vector<RankKind> kinds = rank_kinds(job);
  if (job.rank && std::ranges::find(kinds, *job.rank, &RankKind::rank) == kinds.end()) {
    kinds.push_back({.rank = *job.rank, .count = 0, .on_first_node = 0});
  }
  std::vector<RankWalk> walks;
  walks.reserve(kinds.size());
  for (const RankKind& kind : kinds) {
    walks.push_back({kind, walk_run(job, kind.rank, {.other_rank = walks.empty() ? nullptr : &walks.front().walk})});
  }
  return walks;
}

Estimate estimate(ResolvedJob resolved, const EstimateOptions& options) {
  const std::vector<RankWalk> walks = walk_ranks(resolved.job);
  return assess(std::move(resolved), walks, options);
}

}  // namespace memplan
