#include "advice/estimate.h"

#include <utility>

#include "advice/checks/check.h"
#include "advice/fault_findings.h"
#include "estimate/assess.h"

namespace memplan {
namespace {

std::vector<TimedFinding> known_failures(const Estimate& estimate, const std::vector<RankWalk>& walks) {
  const ResolvedJob& resolved = estimate.resolved;
  std::vector<TimedFinding> found;
  for (CheckResult& check : run_checks({resolved.job, resolved.conflicts, estimate, walks[0].walk.recording})) {
    found.push_back({std::move(check.finding), 0, check.event});
  }
  for (std::size_t index = 0; index < walks.size(); ++index) {
    const std::vector<Fault>& faults = walks[index].walk.faults;
    for (const Fault& fault : faults) {
      const bool follows = &fault != &faults.front() && estimate.parameters.trainable == 0;
      if (follows && fault.kind == FaultKind::nothing_requires_grad) continue;
      found.push_back({finding_for(fault, resolved), index, fault.event});
    }
  }
  return found;
}

}  // namespace

Estimate estimate_from(ResolvedJob resolved, const std::vector<RankWalk>& walks, const EstimateOptions& options) {
  return assess(std::move(resolved), walks, known_failures, options);
}

Estimate estimate(ResolvedJob resolved, const EstimateOptions& options) {
  const std::vector<RankWalk> walks = walk_ranks(resolved.job);
  return estimate_from(std::move(resolved), walks, options);
}

}  // namespace memplan
