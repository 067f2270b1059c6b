#include "advice/plan/plan.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>

#include "advice/folded.h"
#include "advice/plan/search.h"
#include "base/errors.h"
#include "input/setting.h"
#include "input/text.h"

namespace memplan {
namespace {

constexpr int most_processes = 4096;

void check_options(const PlanOptions& options) {
  if (!options.maximize.empty() && !options.minimize.empty())
    throw InputError("plan takes one goal: maximize or minimize");
  if (!options.nodes.empty() && !(options.maximize + options.minimize).empty()) {
    throw InputError("nodes cannot be combined with a goal: give one node");
  }
  if (!options.minimize.empty() && options.minimize != "num_processes") {
    throw InputError("cannot minimize " + quote(options.minimize) + "; only num_processes");
  }
  for (const std::string& key : options.keep) {
    if (meaning_of(key).setting == nullptr)
      throw InputError("keep: " + quote(key) + " is no setting that bears on memory");
  }
}

Plans only(Plan plan) {
  Plans found;
  if (plan.result.has_room) {
    found.plans.push_back(std::move(plan));
  } else {
    found.obstacle = obstacle_in(plan.result);
  }
  return found;
}

// The last value in [low, high] for which `holds` does, if that were monotonic; `low` is taken to hold.
std::int64_t last_holding(std::int64_t low, std::int64_t high, const std::function<bool(std::int64_t)>& holds) {
  while (low < high) {
    const std::int64_t middle = low + (high - low + 1) / 2;
    holds(middle) ? low = middle : high = middle - 1;
  }
  return low;
}

Plans maximize(const Draft& start, const std::string& key) {
  const Job& job = start.job();
  const auto means = [&](const char* name) { return meaning_of(key).setting == meaning_of(name).setting; };
  std::int64_t least = 1;
  std::int64_t most = 4096;
  if (means("max_length")) {
    least = 16;
    most = std::max(job.architecture.max_positions, job.batch.length);
  } else if (means("lora_r")) {
    if (!job.lora) throw InputError("cannot maximize lora_r: the job trains no adapters");
    most = job.architecture.hidden_size;
  } else if (!means("per_device_train_batch_size")) {
    throw InputError("cannot maximize " + quote(key) + "; only max_length, per_device_train_batch_size or lora_r");
  }
  const auto draft_at = [&](std::int64_t value) { return start.with({{{key, value}}, {}}); };
  const std::optional<Draft> smallest = draft_at(least);
  if (!smallest) throw InputError("cannot maximize " + quote(key) + ": it is kept, or another setting fixes it");
  Plans found = only(smallest->finish());
  if (found.plans.empty()) return found;

  std::map<std::int64_t, bool> verdicts = {{least, true}};
  const auto fits = [&](std::int64_t value) {
    if (const auto known = verdicts.find(value); known != verdicts.end()) return known->second;
    const std::optional<Draft> draft = draft_at(value);
    return verdicts[value] = draft && estimate(draft->resolved()).has_room;
  };
  const Bytes room = job.hardware.allocator_limit.value_or(job.hardware.gpu_memory.value_or(0));
  most = last_holding(least, most, [&](std::int64_t value) {
    const std::optional<Draft> draft = draft_at(value);
    return draft && std::ranges::max(rough_needs(draft->job()).allocated) <= room;
  });
  // Reserved memory is not monotonic, so the answer must not be an island: the value below it fits too.
  std::int64_t best = last_holding(least, most, fits);
  while (best > least && !fits(best - 1)) best = last_holding(least, best - 2, fits);
  return only(draft_at(best).value_or(*smallest).finish());
}

Plans minimize_processes(const Draft& start) {
  const Job& job = start.job();
  const int per_node = job.hardware.node.empty() ? std::max(job.parallelism.processes_per_node(), 8)
                                                 : start.catalog().node(job.hardware.node).gpus;
  const Bytes room = job.hardware.allocator_limit.value_or(job.hardware.gpu_memory.value_or(0));
  std::optional<Draft> largest;
  for (int processes = 1; processes <= most_processes; ++processes) {
    const std::optional<Change> change = with_processes(start.resolved(), processes, per_node);
    const std::optional<Draft> draft = change ? start.with(*change) : std::nullopt;
    if (!draft) continue;
    largest = draft;
    if (std::ranges::max(rough_needs(draft->job()).allocated) > room) continue;
    if (Plans found = only(draft->finish()); !found.plans.empty()) return found;
  }
  Plans found = only(largest.value_or(start).finish());
  found.obstacle = "On " + std::to_string(largest.value_or(start).job().parallelism.processes) +
                   " cards, the most that keep the effective batch: " + found.obstacle;
  return found;
}

// The job on all of a node's cards, or on as many as keep its effective batch.
std::optional<Draft> on_node(const Draft& start, const NodeProfile& node) {
  Change change{{{"node", node.name}}, "It takes one " + node.name + "."};
  for (const Provenance& given : start.resolved().given) {
    if (given.key == "gpu" || given.key == "gpu_memory" || given.key == "host_memory")
      change.settings.emplace_back(given.key, Value());
  }
  for (int processes = node.gpus; processes >= 1; --processes) {
    const std::optional<Change> ranks = with_processes(start.resolved(), processes, node.gpus);
    if (!ranks) continue;
    change.settings.insert(change.settings.end(), ranks->settings.begin(), ranks->settings.end());
    if (processes == 1 && node.gpus > 1) change.settings.emplace_back("visible_gpus", 1);
    break;
  }
  return start.with(change);
}

// The best plan on each node: those that train the same model first, and among them the smaller nodes.
Plans choose_node(const Draft& start, const PlanOptions& options) {
  const Catalog& catalog = start.catalog();
  std::vector<const NodeProfile*> nodes;
  for (const std::string& name : options.nodes) nodes.push_back(&catalog.node(name));
  std::ranges::stable_sort(nodes, {}, [&](const NodeProfile* node) {
    return std::pair(node->gpus * catalog.card(node->gpu).memory, node->host_memory);
  });
  Plans found{.obstacle = "A setting that is kept rules out every node."};
  for (const NodeProfile* node : nodes) {
    const std::optional<Draft> draft = on_node(start, *node);
    if (!draft) continue;
    Plans here = search_plans(draft->cured(), PlanKind::changes_model, 1);
    found.obstacle = "On " + node->name + ": " + here.obstacle;
    std::ranges::move(here.plans, std::back_inserter(found.plans));
  }
  std::ranges::stable_sort(found.plans, {}, &Plan::kind);
  if (found.plans.size() > options.most_plans) found.plans.resize(options.most_plans);
  if (!found.plans.empty()) found.obstacle.clear();
  return found;
}

Plans reach_goal(const Draft& start, const PlanOptions& options) {
  if (!options.nodes.empty()) return choose_node(start, options);
  const Hardware& hardware = start.job().hardware;
  if (!hardware.gpu_memory && !hardware.allocator_limit) {
    throw InputError("plan needs a capacity: give gpu, node or gpu_memory, or nodes to choose from");
  }
  const Draft cured = start.cured();
  if (!options.maximize.empty()) return maximize(cured, options.maximize);
  if (!options.minimize.empty()) return minimize_processes(cured);
  return search_plans(cured, PlanKind::other_hardware, options.most_plans);
}

}  // namespace

Plans plan(const Request& request, const Catalog& catalog, const PlanOptions& options) {
  check_options(options);
  const Draft start(request, catalog, options.keep);
  const StepCost step_now = step_cost(estimate(start.resolved()));
  Plans found = reach_goal(start, options);
  found.step_now = step_now;
  return found;
}

}  // namespace memplan
