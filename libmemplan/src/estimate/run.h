#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "memory/recording.h"
#include "memory/stretch.h"
#include "spec/job.h"
#include "torch/fault.h"

namespace memplan {

struct ParameterCounts {
  std::int64_t total = 0;  // the base model's: tied weights once, as if unquantized
  std::int64_t trainable = 0;
};

// `count` ranks that behave alike, of which `rank` is the first.
struct RankKind {
  int rank = 0;
  int count = 1;
  int on_first_node = 1;  // how many of them share the node of rank 0
};

struct Walk {
  Recording recording;
  std::vector<Fault> faults;  // in the order met, each kind once
  ParameterCounts parameters;
  Stretch training;  // the steps, the evaluation, and the end of what they left
};

enum class ThirdStep : std::uint8_t { copied_if_alike, walked, left_out };

struct WalkOptions {
  const Walk* other_rank = nullptr;  // of the same job: its steps are copied where they would be the same
  ThirdStep third_step = ThirdStep::copied_if_alike;
};

std::vector<RankKind> rank_kinds(const Job& job);

// Walks one process from loading to saving. It goes on past a fault, so that sizes are known whatever the verdict.
// What is still alive when the run ends has no free event. Throws Unsupported for a combination that is not modelled.
Walk walk_run(const Job& job, int rank, const WalkOptions& options = {});

}  // namespace memplan
