#include "resolve/shared_memory.h"

#include <fmt/core.h>

#include <algorithm>

#include "resolve/resolver.h"

namespace memplan {

Bytes shared_memory_needed(const Job& job) {
  constexpr Bytes nccl_for_each_rank = 128 * MiB;  // the usual --shm-size=1g, for a node of eight
  constexpr double bytes_for_each_token = 3 * 8;   // ids, mask and labels, in int64
  const int ranks = job.parallelism.processes_per_node();
  const DataLoading& loading = job.data_loading;
  // Training's workers keep their batches through an evaluation.
  const std::int64_t tokens = job.batch.rows * job.batch.length * job.parallelism.visible_gpus +
                              (job.evaluation ? job.evaluation->rows * job.evaluation->length : 0);
  const std::int64_t batches = ranks * loading.workers * (loading.batches_ahead + 1);
  const double loaders = bytes_for_each_token * (job.training.trainer.compares_answers ? 2 : 1) *
                         static_cast<double>(tokens) * static_cast<double>(batches);
  return static_cast<Bytes>(std::min(loaders, static_cast<double>(limits::bytes))) +
         (ranks > 1 ? ranks * nccl_for_each_rank : 0);
}

void review_shared_memory(Resolver& resolver) {
  const std::optional<Bytes> size = resolver.settings.given<std::int64_t>("shm_size");
  if (!size) return;
  const Bytes needed = shared_memory_needed(resolver.job);
  if (needed <= *size) return;
  resolver.notice("shared-memory-small",
                  fmt::format("{}: /dev/shm has {} MiB, and NCCL and the loaders' workers may need {}; in Kubernetes, "
                              "mount a large enough emptyDir with `medium: Memory` there",
                              resolver.where("shm_size"), *size / MiB, ceil_div(needed, MiB)),
                  "whether /dev/shm is large enough");
}

}  // namespace memplan
