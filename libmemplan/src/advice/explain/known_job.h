#pragma once

#include <optional>
#include <vector>

#include "advice/estimate.h"
#include "advice/explain/log.h"
#include "input/catalog/catalog.h"
#include "input/request.h"

namespace memplan {

// An allocation of the walk, with what the card held just before it.
struct Sighting {
  TensorInfo tensor;
  Phase phase{};
  Bytes allocated_before = 0;
};

// A change of settings, and what the walk says of the job with it.
struct Remedy {
  Value changes;  // in the request's own spellings
  bool shrinks_tensor = false;
  Bytes required = 0;
  Verdict verdict{};
};

// The job behind a log, walked.
class KnownJob {
 public:
  KnownJob(Request request, const Catalog& catalog);

  const Estimate& estimate() const { return estimate_; }
  const Job& job() const { return estimate_.resolved.job; }
  Bytes required() const { return estimate_.gpu.least_limit + estimate_.outside_allocator; }

  // Of the tensors that have the message's size, the one at which the card holds most nearly what the message says.
  std::optional<Sighting> find(const OomMessage& message) const;
  // The changes that lower the job's need and add no crash, each verified by a walk; the least harmful first.
  std::vector<Remedy> remedies(const std::optional<Sighting>& sighting) const;
  // What `memplan plan` would change, if the job runs out of GPU memory.
  std::optional<Value> best_plan() const;

 private:
  std::optional<Remedy> verified(const Value& changes, const std::optional<Sighting>& sighting) const;
  Bytes largest_like(const TensorInfo& tensor) const;

  Request request_;
  const Catalog& catalog_;
  std::vector<RankWalk> walks_;
  Estimate estimate_;
};

}  // namespace memplan
