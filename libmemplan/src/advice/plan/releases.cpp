#include "advice/plan/releases.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "advice/plan/search.h"
#include "spec/releases.h"

namespace memplan {
namespace {

// Every library is named, since one that is left out would follow the period of those that are not.
Change change_to(const Stack& stack, std::string cost) {
  Value::Object versions;
  for (const Library& library : libraries) versions.emplace_back(library.name, to_text(stack.*library.version));
  return {{{"versions", std::move(versions)}}, std::move(cost)};
}

// The releases that findings name as their cure, and the newest. Others may not go together.
std::vector<Change> release_changes(const Draft& start, const Estimate& now) {
  const Job& job = start.job();
  std::vector<Change> changes;
  for (const Finding& finding : now.findings) {
    const Value* versions = finding.fix.find("versions");
    if (versions == nullptr || finding.severity == Severity::error) continue;  // the search cures crashes itself
    Stack stack = job.stack;
    for (const Library& library : libraries) {
      if (const Value* version = versions->find(library.name))
        stack.*library.version = parse_version(*version->get<std::string>());
    }
    changes.push_back(change_to(stack, "That release is free of " + finding.id + "."));
  }
  if (!uses_tool(job.training) && !has_unknown_new_release(job) && job.stack != default_stack()) {
    changes.push_back(change_to(default_stack(), "The libraries are upgraded, and your script may need to follow."));
  }
  return changes;
}

// Another release has other defaults, and a job that those change is no longer the user's.
bool trains_alike(const Job& one, const Job& other) {
  return one.weights.dtype == other.weights.dtype && one.training.autocast == other.training.autocast &&
         one.batch.unpadded_length == other.batch.unpadded_length;
}

}  // namespace

void add_release_plans(const Draft& start, const Estimate& now, std::size_t most_plans, Plans& found) {
  const bool has_own_cure = !found.plans.empty() && found.plans.front().kind == PlanKind::same_model;
  if (has_own_cure && found.plans.front().edits.empty()) return;
  for (const Change& change : release_changes(start, now)) {
    const std::optional<Draft> draft = start.with(change, PlanKind::other_release);
    if (!draft || !trains_alike(start.job(), draft->job())) continue;
    Plans here{.plans = {draft->finish()}};
    if (!here.plans.front().result.is_roomy)
      here = has_own_cure ? Plans{} : search_plans(*draft, PlanKind::same_model, 1);
    if (here.plans.empty() || here.plans.front().kind != PlanKind::other_release) continue;
    std::vector<Plan> plans = std::move(found.plans);
    const auto place =
        std::ranges::find_if(plans, [](const Plan& plan) { return plan.kind > PlanKind::other_release; });
    // It takes the last place if there is no better, so that the choice is seen.
    const auto last = static_cast<std::ptrdiff_t>(std::max<std::size_t>(most_plans, 2) - 1);
    plans.insert(std::min(place, plans.begin() + std::min(last, std::ssize(plans))), std::move(here.plans.front()));
    if (plans.size() > most_plans) plans.resize(most_plans);
    found = {.plans = std::move(plans)};
  }
}

}  // namespace memplan
