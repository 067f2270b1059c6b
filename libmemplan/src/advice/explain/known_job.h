#pragma once

#include <optional>
#include <vector>

#include "advice/cures.h"
#include "advice/estimate.h"
#include "advice/explain/sighting.h"
#include "input/catalog/catalog.h"
#include "input/request.h"

namespace memplan {

// A change of settings, and what the walk says of the job with it.
struct Remedy {
  Value changes;  // in the request's own spellings
  bool shrinks_tensor = false;
  Bytes required = 0;
  bool suffices = false;  // the cards then have room, or their size is not known
  bool keeps_model = true;
};

// The job behind a log, walked.
class KnownJob {
 public:
  KnownJob(Request request, const Catalog& catalog);

  const Estimate& estimate() const { return estimate_; }
  const Request& request() const { return request_; }
  const Job& job() const { return estimate_.resolved.job; }
  void settle_fixes() { memplan::settle_fixes(estimate_, request_, catalog_); }
  Bytes required() const { return estimate_.gpu.least_limit + estimate_.outside_allocator; }

  // Of the tensors that have the message's size, the one at which the card holds most nearly what the message says.
  std::optional<Sighting> find(const OomMessage& message) const;
  // The same in a shorter batch; or in a longer one, if no limit that was given rules it out.
  std::optional<Sighting> find_at_other_length(const OomMessage& message) const;
  // What the card held at the failure.
  Bytes held_at(const OomMessage& message) const;
  // Each setting that was only assumed, with another value that it may have had.
  std::vector<Value> other_assumptions() const;
  // Nothing if the job does not allow the changes.
  std::optional<KnownJob> with(const Value& changes) const;
  // The changes that lower the job's need or shrink the tensor, and add no crash; the least harmful first.
  std::vector<Remedy> remedies(const std::optional<Sighting>& sighting) const;
  // What `memplan plan` would change, if the job lacks room on its cards.
  std::optional<Value> best_plan() const;

 private:
  std::optional<Remedy> verified(const Value& changes, const std::optional<Sighting>& sighting) const;
  Bytes largest_like(const Sighting& sighting) const;

  Request request_;
  const Catalog& catalog_;
  std::vector<RankWalk> walks_;
  Estimate estimate_;
};

}  // namespace memplan
