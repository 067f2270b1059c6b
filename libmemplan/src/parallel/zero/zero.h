#pragma once

#include <memory>
#include <vector>

#include "parallel/distribution.h"
#include "parallel/ranks.h"

namespace memplan {

std::unique_ptr<Distribution> make_zero(const Job& job, CausalLm& model);

// `from_pretrained` under `zero.Init`. Each parameter's value is left as this rank's partition, and marked as sharded.
void load_partitioned(const Job& job, CausalLm& model);

// The ranks worth walking where stages 1 and 2 give each a different part of the model. Empty for other jobs.
std::vector<RankKind> flat_partition_ranks(const Job& job);

}  // namespace memplan
