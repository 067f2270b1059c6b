#pragma once

#include "base/bytes.h"
#include "memory/host_ledger.h"
#include "resolve/resolve.h"

namespace memplan {

// What lies outside PyTorch's allocators, by the figures of fitted.h.

// On each card that the process uses: the CUDA context, the kernels loaded into it, and NCCL.
Bytes outside_allocator(const Job& job);

// Drops an `allocator_limit` above what the card leaves, since the card then runs out first.
ResolvedJob with_limit_within_card(ResolvedJob resolved);

// On the host: the interpreter and the libraries, which grow as each kernel is first used.
HostOverhead host_overhead(const Job& job);

// The stated errors. A job that fits by less is `tight`.
Bytes gpu_margin(const Job& job, Bytes least_limit);
Bytes card_margin(const Job& job, Bytes least_limit);  // the same for a card, though the job has an `allocator_limit`
Bytes host_margin(const Job& job, Bytes node_peak);

// In each process that communicates, beside what the walk and `host_overhead` count.
Bytes nccl_on_host(const Job& job);
// What the data loaders' processes add to a rank in this phase.
Bytes loader_workers(const Job& job, const HostUsage& rank, Phase phase);
inline Bytes beside_rank(const Job& job, const HostUsage& rank, Phase phase) {
  return nccl_on_host(job) + loader_workers(job, rank, phase);
}

}  // namespace memplan
