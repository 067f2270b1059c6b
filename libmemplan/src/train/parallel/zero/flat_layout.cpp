#include "train/parallel/zero/flat_layout.h"

#include "train/parallel/zero/zero.h"

namespace memplan {

FlatLayout::FlatLayout(const std::vector<Parameter*>& parameters, const Parallelism& parallelism) {
  const std::size_t hands = parallelism.zero.round_robin_gradients ? parallelism.processes : 1;
  for (std::size_t hand = 0; hand < hands; ++hand) {
    for (std::size_t i = hand; i < parameters.size(); i += hands) {
      entries.push_back({parameters[i], size, parameters[i]->shape.numel()});
      size += entries.back().size;
    }
  }
  partition = 2 * ceil_div(size, 2 * std::int64_t{parallelism.processes});
}

std::int64_t FlatLayout::touched(std::int64_t rank) const {
  std::int64_t total = 0;
  for (const Entry& entry : entries) total += share(entry, rank) > 0 ? entry.size : 0;
  return total;
}

// The first rank has the embedding, and the last is the first to need room for its gradients. Of those between, the
// one that keeps the most stands for all. Adapters' partitions are too small to differ by much.
std::vector<RankKind> flat_partition_ranks(const Job& job) {
  const Parallelism& parallelism = job.parallelism;
  const int last = parallelism.processes - 1;
  const bool is_flat = parallelism.zero.stage == 1 || parallelism.zero.stage == 2;
  if (parallelism.strategy != Strategy::deepspeed || !is_flat || job.lora || last == 0) return {};
  std::vector<RankKind> kinds = {{0, 1, 1}};
  if (last > 1) {
    Process process(job, 0);
    CausalLm model(process, job.architecture);
    const FlatLayout layout(model.parameters(), parallelism);
    int fullest = 1;
    std::int64_t most = 0;
    for (int rank = 1; rank < last; ++rank) {
      if (const std::int64_t size = layout.touched(rank); size >= most) {
        fullest = rank;
        most = size;
      }
    }
    kinds.push_back({fullest, last - 1, std::min(parallelism.processes_per_node() - 1, last - 1)});
  }
  kinds.push_back({last, 1, parallelism.machines == 1 ? 1 : 0});
  return kinds;
}

}  // namespace memplan
