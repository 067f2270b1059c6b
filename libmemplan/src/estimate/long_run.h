#pragma once

#include <cstdint>
#include <optional>

#include "estimate/run.h"
#include "memory/scalable_run.h"
#include "memory/usage.h"

namespace memplan {

// One card through many steps on uneven batches, in seeded orders.
class LongRun {
 public:
  LongRun(const Job& job, const RankWalk& rank, int device);

  // The limit, from `limit` up, that gets many short runs through, in which the widest batch comes often.
  Bytes limit_from(Limit limit) const;
  // The same with more runs, and others. It stops at the first that raises the limit.
  Bytes confirmed(Limit limit) const;

  struct Deaths {
    std::optional<FailedAllocation> typical;  // of the runs that die
    bool of_most = false;
  };
  // What becomes of a few runs on batches as the data would give them.
  Deaths deaths_under(Limit limit) const;

 private:
  Bytes limit_of_start(Limit limit, std::uint32_t seed) const;
  std::optional<FailedAllocation> death(Limit limit, std::uint32_t seed) const;

  const Job& job_;
  const Recording& recording_;
  AllocatorOptions options_;
  ScalableRun run_;
  std::uint32_t starts_;  // that can be afforded
};

}  // namespace memplan
