#pragma once

#include <cstdint>
#include <vector>

#include "estimate/evidence.h"
#include "estimate/finding.h"
#include "estimate/run.h"
#include "memory/usage.h"
#include "resolve/resolve.h"

namespace memplan {

enum class Verdict : std::uint8_t { fits, tight, gpu_oom, host_oom, will_crash, unknown };

struct RankUsage {
  RankKind kind;
  std::vector<CardUsage> cards;
  HostUsage host;
};

struct Estimate {
  ResolvedJob resolved;
  Verdict verdict = Verdict::unknown;
  bool has_room = false;  // it fits by more than the margins; if still `tight`, that is for what is unknown
  ParameterCounts parameters;
  CardUsage gpu;  // the worst card of all
  Bytes outside_allocator = 0;
  Bytes gpu_margin = 0;  // the stated error: a job that fits by less is `tight`
  HostUsage host;        // the worst rank's
  Bytes host_nccl = 0;   // in each rank's process, beside that
  Bytes node_peak = 0;
  Bytes host_margin = 0;
  Phase host_fails_in{};  // if the verdict is host_oom
  std::vector<RankUsage> ranks;
  std::vector<Finding> findings;  // in the order that the run would meet them
  Evidence evidence;
};

struct EstimateOptions {
  bool timeline = false;
};

}  // namespace memplan
