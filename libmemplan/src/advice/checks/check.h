#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "estimate/finding.h"
#include "estimate/result.h"
#include "memory/recording.h"

// The known failures. Each is a row in one of this folder's tables, from which come the findings that settings
// predict, `memplan list checks`, docs/symptoms.md, and what `memplan explain` looks for in a log.
namespace memplan {

using Fix = Value::Object;

// When the user meets a failure. The first four lie in Phase::load.
enum class Stage : std::uint8_t {
  launch,
  arguments,
  load,
  trainer,
  prepare,
  forward,
  backward,
  optimizer,
  evaluate,
  save
};
std::string_view name_of(Stage stage);

// What a rule may look at. The estimate has its parameters and its ranks' usage, and no verdict yet.
struct Subject {
  const Job& job;
  const Conflicts& conflicts;
  const Estimate& estimate;
  const Recording& recording;  // of rank 0
};

// A rule's finding about one job. What it leaves empty is taken from its row.
struct Hit {
  Fix fix{};
  std::string message{};
  std::string symptom{};
  std::optional<Severity> severity{};
};
using Outcome = std::optional<Hit>;

struct Check {
  std::string_view id;
  Stage stage{};
  Severity severity = Severity::error;
  std::string_view trigger;
  std::string_view versions = "all";
  std::string_view symptoms{};  // literal pieces of a log, one a line
  std::string_view clue{};      // for a symptom with many causes: what else is in the log if this is the one
  std::string_view cure;
  // Null if the walk finds it (fault_findings.cpp, memory_findings.cpp), or if only a log can show it.
  Outcome (*rule)(const Subject&) = nullptr;
};

struct CheckGroup {
  std::string_view title;
  std::span<const Check> checks;
  bool predicted = true;  // false: no setting foretells these
};

CheckGroup sharded_weight_checks();
CheckGroup sharding_setting_checks();
CheckGroup splitting_checks();
CheckGroup precision_checks();
CheckGroup attention_checks();
CheckGroup launch_checks();
CheckGroup trainer_checks();
CheckGroup checkpointing_checks();
CheckGroup kernel_checks();
CheckGroup generation_checks();
CheckGroup vllm_checks();
CheckGroup image_checks();
CheckGroup release_checks();
CheckGroup memory_checks();
CheckGroup environment_checks();
std::vector<CheckGroup> check_groups();

struct CheckResult {
  Finding finding;
  Stage stage{};
  std::size_t event = 0;  // how many events of the subject's recording come before it
};

// Applies every rule. The results are in the order that the run would meet them.
std::vector<CheckResult> run_checks(const Subject& subject);

// A trap that costs less than this is not worth a warning.
inline constexpr Bytes noticeable = 512 * MiB;

}  // namespace memplan
