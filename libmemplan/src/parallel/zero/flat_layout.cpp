#include "parallel/zero/flat_layout.h"

#include "parallel/zero/zero.h"

namespace memplan {

FlatLayout::FlatLayout(const std::vector<Parameter*>& parameters, const Parallelism& parallelism) {
  const std::size_t hands = parallelism.zero.round_robin_gradients ? parallelism.processes() : 1;
  for (std::size_t hand = 0; hand < hands; ++hand) {
    for (std::size_t i = hand; i < parameters.size(); i += hands) {
      entries.push_back({parameters[i], size, parameters[i]->shape.numel()});
      size += entries.back().size;
    }
  }
  partition = 2 * ceil_div(size, 2 * std::int64_t{parallelism.processes()});
}

std::int64_t FlatLayout::touched(std::int64_t rank) const {
  std::int64_t total = 0;
  for (const Entry& entry : entries) total += share(entry, rank) > 0 ? entry.size : 0;
  return total;
}

// The first rank has the embedding, and the last is the first to need room for its gradients. In each half of those
// between, the one that keeps the most stands for all. Adapters' partitions are too small to differ by much.
std::vector<RankKind> flat_partition_ranks(const Job& job) {
  const Parallelism& parallelism = job.parallelism;
  const int last = parallelism.processes() - 1;
  const bool is_flat = parallelism.zero.stage == 1 || parallelism.zero.stage == 2;
  if (!parallelism.zero.enabled || !is_flat || job.lora || last == 0) return {};
  Process process(runtime_of(job), 0, 0);
  CausalLm model(process, model_spec(job));
  const FlatLayout layout(model.parameters(), parallelism);
  std::vector<RankKind> kinds;
  int begin = 0;
  for (const int end : {1, (last + 1) / 2, last, last + 1}) {
    if (end <= begin) continue;
    RankKind kind{begin, end - begin, std::clamp(parallelism.processes_per_node() - begin, 0, end - begin)};
    for (std::int64_t most = 0; begin < end; ++begin) {
      const std::int64_t size = layout.touched(begin);
      if (size > most) kind.rank = begin;
      most = std::max(most, size);
    }
    kinds.push_back(kind);
  }
  return kinds;
}

}  // namespace memplan
