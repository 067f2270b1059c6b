#include "parallel/ranks.h"

#include "parallel/zero/zero.h"

namespace memplan {

std::vector<RankKind> rank_kinds(const Job& job) {
  if (std::vector<RankKind> kinds = flat_partition_ranks(job); !kinds.empty()) return kinds;
  const Parallelism& parallelism = job.parallelism;
  const int all = parallelism.processes();
  const int per_node = parallelism.processes_per_node();
  if (all == 1 || (!loads_for_node(job) && !job.saving)) return {{0, all, per_node}};
  std::vector<RankKind> kinds = {{0, 1, 1}};
  const int other_leaders =
      loads_for_node(job) || per_node == 1 || parallelism.shards() == per_node ? parallelism.machines - 1 : 0;
  if (per_node > 1) kinds.push_back({1, all - 1 - other_leaders, per_node - 1});
  if (other_leaders > 0) kinds.push_back({per_node, other_leaders, 0});
  return kinds;
}

}  // namespace memplan
