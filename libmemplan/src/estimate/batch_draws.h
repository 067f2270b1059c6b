#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "memory/scalable_run.h"
#include "spec/job.h"

namespace memplan {

// The batches of a run, as a shuffle of its rows would give them. A seed always gives the same ones.
class BatchDraws {
 public:
  // If the job's rows are not known, each seed makes up others below its limit.
  BatchDraws(const Batch& batch, std::uint32_t seed);

  BatchScale next();
  // A whole number below `count`.
  std::size_t below(std::size_t count) { return dice_() % count; }

 private:
  DataRow shuffled_row();
  DataRow next_row();

  const Batch& batch_;
  std::minstd_rand dice_;  // the standard fixes its numbers, but no distribution's
  std::int64_t made_up_spread_;
  DataRows group_;  // with `group_by_length`: the rows to come, the longest last
};

}  // namespace memplan
