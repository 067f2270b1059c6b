#include "advice/checks/check.h"

#include <algorithm>
#include <array>
#include <utility>

namespace memplan {
namespace {

// The Trainer is built as Phase::load ends.
Phase phase_beginning_at(Stage stage) {
  switch (stage) {
    case Stage::trainer:
    case Stage::prepare: return Phase::prepare;
    case Stage::forward: return Phase::forward;
    case Stage::backward: return Phase::backward;
    case Stage::optimizer: return Phase::optimizer;
    case Stage::evaluate: return Phase::evaluate;
    case Stage::save: return Phase::save;
    default: return Phase::load;
  }
}

std::size_t events_before(Stage stage, const Recording& recording) {
  const auto phase = static_cast<std::uint32_t>(phase_beginning_at(stage));
  const auto begins = std::ranges::find_if(
      recording.events, [phase](Event event) { return event.kind == EventKind::phase && event.operand == phase; });
  return stage <= Stage::load ? 0 : static_cast<std::size_t>(begins - recording.events.begin()) + 1;
}

Finding finding_of(const Check& check, Hit hit) {
  if (hit.message.empty()) hit.message = check.trigger;
  if (hit.symptom.empty()) hit.symptom = check.symptoms.substr(0, check.symptoms.find('\n'));
  return {std::string(check.id), hit.severity.value_or(check.severity), std::move(hit.message), std::move(hit.symptom),
          std::move(hit.fix)};
}

}  // namespace

std::string_view name_of(Stage stage) {
  constexpr std::array<std::string_view, 10> names = {"launch",  "arguments", "load",      "trainer",  "prepare",
                                                      "forward", "backward",  "optimizer", "evaluate", "save"};
  return names.at(static_cast<std::size_t>(stage));
}

std::vector<CheckGroup> check_groups() {
  return {sharded_weight_checks(), sharding_setting_checks(), splitting_checks(),  precision_checks(),
          attention_checks(),      launch_checks(),           trainer_checks(),    checkpointing_checks(),
          kernel_checks(),         generation_checks(),       vllm_checks(),       image_checks(),
          release_checks(),        memory_checks(),           environment_checks()};
}

std::vector<CheckResult> run_checks(const Subject& subject) {
  std::vector<CheckResult> results;
  for (const CheckGroup& group : check_groups()) {
    for (const Check& check : group.checks) {
      if (Outcome hit = check.rule != nullptr ? check.rule(subject) : std::nullopt) {
        results.insert(
            std::ranges::upper_bound(results, check.stage, {}, &CheckResult::stage),
            {finding_of(check, std::move(*hit)), check.stage, events_before(check.stage, subject.recording)});
      }
    }
  }
  return results;
}

}  // namespace memplan
