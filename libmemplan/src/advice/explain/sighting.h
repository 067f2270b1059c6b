#pragma once

#include <optional>
#include <vector>

#include "advice/explain/log.h"
#include "estimate/run.h"
#include "memory/usage.h"

namespace memplan {

// An allocation of the walk, with what the card held just before it.
struct Sighting {
  TensorInfo tensor;
  Phase phase{};
  Bytes allocated_before = 0;
  std::int64_t length = 0;  // of the batch's rows, if that is not the job's
};

// Of the tensors that have the message's size, the one at which the card holds most nearly `held`.
std::optional<Sighting> find_tensor(const Job& job, const std::vector<RankWalk>& walks, const OomMessage& message,
                                    Bytes held);

// The same in a batch of whichever length, up to `longest`, gives some tensor that size.
std::optional<Sighting> solve_for_length(const Job& job, const std::vector<RankWalk>& walks, const OomMessage& message,
                                         Bytes held, std::int64_t longest);

}  // namespace memplan
