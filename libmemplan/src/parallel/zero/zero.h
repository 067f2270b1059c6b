#pragma once

#include <memory>
#include <vector>

#include "estimate/run.h"
#include "parallel/distribution.h"

namespace memplan {

std::unique_ptr<Distribution> make_zero(CausalLm& model);

// Whether `from_pretrained` builds the model under `zero.Init`.
bool partitions_at_load(const Job& job);
// That `from_pretrained`. Each parameter's value is left as this rank's partition, and marked as sharded.
void load_partitioned(CausalLm& model);

// The ranks worth walking where stages 1 and 2 give each a different part of the model. Empty for other jobs.
std::vector<RankKind> flat_partition_ranks(const Job& job);

}  // namespace memplan
