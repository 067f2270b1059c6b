#include "advice/explain/known_job.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "advice/plan/levers.h"
#include "base/errors.h"
#include "base/text.h"
#include "memory/replay.h"

namespace memplan {
namespace {

constexpr int most_levels = 4;
constexpr std::pair<std::string_view, std::string_view> likely_words[] = {{"dtype", "bfloat16 float32"},
                                                                          {"attn_implementation", "sdpa eager"},
                                                                          {"trainer", "transformers sft"},
                                                                          {"loss_type", "nll"}};

// "layers.3.mlp.silu" and "layers.17.mlp.silu" are the same tensor of the model's code.
std::string without_digits(std::string name) {
  std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return name;
}

// The levers that leave the hardware as it is, the least harmful first.
std::vector<const Lever*> software_levers() {
  std::vector<const Lever*> list;
  for (const Lever& lever : levers()) {
    if (lever.kind != PlanKind::other_hardware) list.push_back(&lever);
  }
  std::ranges::sort(list, {}, [](const Lever* lever) { return std::tuple(lever->kind, lever->harm, lever); });
  return list;
}

bool adds_crash(const Estimate& changed, const Estimate& original) {
  return std::ranges::any_of(changed.findings, [&](const Finding& finding) {
    return finding.severity == Severity::error && finding.id != "gpu-oom" &&
           std::ranges::find(original.findings, finding.id, &Finding::id) == original.findings.end();
  });
}

}  // namespace

KnownJob::KnownJob(Request request, const Catalog& catalog) : request_(std::move(request)), catalog_(catalog) {
  ResolvedJob resolved = resolve(request_, catalog);
  walks_ = walk_ranks(resolved.job);
  estimate_ = estimate_from(std::move(resolved), walks_, {.long_run = Replaying::never});
}

// A paste that stops early is taken to be about a full card.
Bytes KnownJob::held_at(const OomMessage& message) const {
  return message.allocated.value_or(std::min(
      estimate_.gpu.peak_allocated, job().hardware.gpu_memory.value_or(unlimited) - estimate_.outside_allocator));
}

std::optional<Sighting> KnownJob::find(const OomMessage& message) const {
  return find_tensor(job(), walks_, message, held_at(message));
}

std::optional<Sighting> KnownJob::find_at_other_length(const OomMessage& message) const {
  const Batch& batch = job().batch;
  const bool is_cut = is_given(estimate_.resolved, "max_length") || job().training.trainer.of_trl;
  const std::int64_t most = std::min(job().architecture.max_positions, limits::tokens / batch.rows);
  return solve_for_length(job(), walks_, message, held_at(message),
                          std::max(batch.length, is_cut ? batch.cut_length : most));
}

std::vector<Value> KnownJob::other_assumptions() const {
  std::vector<Value> others;
  for (const Assumption& assumed : estimate_.resolved.assumed) {
    const auto add = [&](Value value) {
      if (value != assumed.value) others.emplace_back(Value::Object{{assumed.key, std::move(value)}});
    };
    if (const auto* flag = assumed.value.get<bool>()) add(!*flag);
    for (const auto& [key, values] : likely_words) {
      if (assumed.key == key) for_each_word(values, ' ', add);
    }
  }
  return others;
}

std::optional<KnownJob> KnownJob::with(const Value& changes) const {
  try {
    Request request = request_;
    request.add_settings(changes, "remedy");
    return KnownJob(std::move(request), catalog_);
  } catch (const InputError&) {
    return {};
  }
}

// Evaluation makes the same tensors as training, in batches of its own.
Bytes KnownJob::largest_like(const Sighting& sighting) const {
  const TensorInfo& tensor = sighting.tensor;
  const std::string name = without_digits(tensor.name);
  Bytes largest = 0;
  for (const RankWalk& rank : walks_) {
    const Recording& recording = rank.walk.recording;
    Phase phase = Phase::load;
    for_each_event<events_in_a_stint>(recording, [&](Event event) {
      const std::uint32_t id = event.operand;
      if (event.kind == EventKind::phase) phase = static_cast<Phase>(id);
      if (event.kind != EventKind::allocate || (phase == Phase::evaluate) != (sighting.phase == Phase::evaluate))
        return;
      const Allocation& allocation = recording.allocations[id];
      if (allocation.bytes > largest && is_card(allocation.place) && allocation.category == tensor.category &&
          without_digits(describe(recording, id).name) == name) {
        largest = allocation.bytes;
      }
    });
  }
  return largest;
}

std::optional<Remedy> KnownJob::verified(const Value& changes, const std::optional<Sighting>& sighting) const {
  const std::optional<KnownJob> changed = with(changes);
  if (!changed) return {};
  const Estimate& after = changed->estimate_;
  const bool shrinks = sighting && changed->largest_like(*sighting) < largest_like(*sighting);
  const Bytes saved = estimate_.gpu_roomy - after.gpu_roomy;
  if (saved < (shrinks ? 0 : estimate_.gpu_roomy / 50) || adds_crash(after, estimate_)) return {};
  return Remedy{in_users_words(changes, request_, estimate_.resolved), shrinks, changed->required(),
                after.is_roomy || after.verdict == Verdict::unknown};
}

std::vector<Remedy> KnownJob::remedies(const std::optional<Sighting>& sighting) const {
  std::vector<Remedy> found;
  const auto keep = [&found](std::optional<Remedy> remedy) {
    if (remedy && std::ranges::count(found, remedy->changes, &Remedy::changes) == 0)
      found.push_back(std::move(*remedy));
  };
  for (const Finding& finding : estimate_.findings) {
    if (finding.severity == Severity::warning && finding.fix != Value(Value::Object{}))
      keep(verified(finding.fix, sighting));
  }
  for (const Lever* lever : software_levers()) {
    std::optional<Remedy> best;
    for (int level = 1; level <= std::min(lever->levels, most_levels); ++level) {
      const std::optional<Change> change = lever->make({estimate_.resolved, job(), catalog_, level});
      if (!change) break;
      if (std::optional<Remedy> remedy = verified(change->settings, sighting)) best = std::move(remedy);
      if (best && best->suffices) break;
    }
    if (best) best->keeps_model = lever->kind == PlanKind::same_model;
    keep(std::move(best));
  }
  return found;
}

std::optional<Value> KnownJob::best_plan() const {
  if (!estimate_.gpu.failed_allocation && estimate_.squeeze == Squeeze::none) return {};
  const Plans found = plan(request_, catalog_, {.most_plans = 1});
  return found.plans.empty() || found.plans.front().edits.empty() ? std::nullopt
                                                                  : std::optional(found.plans.front().changes);
}

}  // namespace memplan
