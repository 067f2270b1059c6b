#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "advice/plan/plan.h"

namespace memplan {

struct Change {
  Value::Object settings;
  std::string cost;
};

// The job as the levers before this one have left it, and how far to pull: from 1 up.
struct Pull {
  const ResolvedJob& resolved;
  const Job& job;
  const Catalog& catalog;
  int level;
};

// One thing that a user can change. `make` gives nothing if it does not apply, or has no such level.
struct Lever {
  PlanKind kind;
  int harm;  // among those of its kind
  std::optional<Change> (*make)(const Pull&);
  int levels = 1;                                             // at most
  std::optional<Change> (*goes_with)(const Pull&) = nullptr;  // a lever without which this one does little
};

// In the order in which they are applied.
std::span<const Lever> levers();

// Runs the job on that many ranks, with `per_node` of them on a node. Nothing if the effective batch cannot be kept.
std::optional<Change> with_processes(const ResolvedJob& resolved, int processes, int per_node);

}  // namespace memplan
