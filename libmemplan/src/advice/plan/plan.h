#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "advice/plan/step_cost.h"
#include "estimate/result.h"

namespace memplan {

// The worst that a plan does, in rising order.
enum class PlanKind : std::uint8_t { same_model, other_release, changes_model, other_hardware };

enum class EditKind : std::uint8_t {
  setting,
  code,      // no argument reaches it: the script itself must change
  hardware,  // it describes the machine, which `Plan::hardware` says in words
};

// One changed key, as the user spells it, and where they set it; no source if they did not.
struct Edit {
  std::string key;
  Value value;
  std::string source;
  int line = 0;
  std::string where;  // in words: that place, or where a new key goes
  EditKind kind{};
};

struct Plan {
  Value changes;  // laid over the request, they give `result`
  std::vector<Edit> edits;
  std::string hardware;  // in words, if it is not the job's own
  PlanKind kind{};
  std::vector<std::string> costs;  // in words
  StepCost step;
  Estimate result;
};

struct PlanOptions {
  std::string maximize;  // max_length, per_device_train_batch_size or lora_r
  std::string minimize;  // num_processes
  std::vector<std::string> keep;
  std::vector<std::string> nodes;
  std::size_t most_plans = 5;
};

struct Plans {
  std::vector<Plan> plans;  // best first; one with no changes if the job fits as it is
  StepCost step_now;
  std::string obstacle;         // with no plans: what is in the way, and by how much
  std::optional<Plan> nearest;  // with no plans: the changes that `obstacle` is left after
};

// Every plan has room, by the whole walk: its verdict is `fits` unless some of the job's values are unknown.
// Throws InputError for bad options, or if no capacity is known.
Plans plan(const Request& request, const Catalog& catalog, const PlanOptions& options = {});

}  // namespace memplan
