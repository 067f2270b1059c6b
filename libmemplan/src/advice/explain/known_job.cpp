#include "advice/explain/known_job.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "advice/plan/levers.h"
#include "base/errors.h"
#include "memory/caching_allocator.h"
#include "memory/replay.h"

namespace memplan {
namespace {

constexpr int most_levels = 4;

bool rounds_to(Bytes bytes, PrintedSize printed) { return std::abs(bytes - printed.bytes) <= printed.rounding; }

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
  estimate_ = estimate_from(std::move(resolved), walks_);
}

std::optional<Sighting> KnownJob::find(const OomMessage& message) const {
  if (!message.tried) return {};
  const CachingAllocator allocator(job().allocator);
  // A paste that stops early is taken to be about a full card.
  const Bytes held = message.allocated.value_or(std::min(
      estimate_.gpu.peak_allocated, job().hardware.gpu_memory.value_or(unlimited) - estimate_.outside_allocator));
  std::optional<Sighting> best;
  for (const RankWalk& rank : walks_) {
    const Recording& recording = rank.walk.recording;
    for (int device = 0; device < recording.cards; ++device) {
      trace_card(recording, device, job().allocator, [&](const TraceEntry& entry) {
        if (entry.action != TraceAction::alloc || !entry.allocation) return;
        if (!rounds_to(message.is_segment_size ? allocator.tried_to_allocate(entry.bytes) : entry.bytes,
                       *message.tried))
          return;
        const Bytes before = entry.allocated - entry.block_size;
        if (best && std::abs(best->allocated_before - held) <= std::abs(before - held)) return;
        best = {describe(recording, *entry.allocation), entry.phase, before};
      });
    }
  }
  return best;
}

Bytes KnownJob::largest_like(const TensorInfo& tensor) const {
  const std::string name = without_digits(tensor.name);
  Bytes largest = 0;
  for (const RankWalk& rank : walks_) {
    const Recording& recording = rank.walk.recording;
    for (AllocationId id = 0; id < recording.allocations.size(); ++id) {
      const Allocation& allocation = recording.allocations[id];
      if (allocation.bytes > largest && is_card(allocation.place) && allocation.category == tensor.category &&
          without_digits(describe(recording, id).name) == name) {
        largest = allocation.bytes;
      }
    }
  }
  return largest;
}

std::optional<Remedy> KnownJob::verified(const Value& changes, const std::optional<Sighting>& sighting) const {
  try {
    Request request = request_;
    request.add_settings(changes, "remedy");
    const KnownJob changed(std::move(request), catalog_);
    const bool helps = changed.required() < required() - required() / 50;
    if (!helps || adds_crash(changed.estimate_, estimate_)) return {};
    const bool shrinks = sighting && changed.largest_like(sighting->tensor) < largest_like(sighting->tensor);
    return Remedy{in_users_words(changes, request_, estimate_.resolved), shrinks, changed.required(),
                  changed.estimate_.verdict};
  } catch (const InputError&) {
    return {};  // this job does not allow the change
  }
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
      if (best && best->verdict != Verdict::gpu_oom) break;
    }
    keep(std::move(best));
  }
  return found;
}

std::optional<Value> KnownJob::best_plan() const {
  if (estimate_.verdict != Verdict::gpu_oom) return {};
  const Plans found = plan(request_, catalog_, {.most_plans = 1});
  return found.plans.empty() ? std::nullopt : std::optional(found.plans.front().changes);
}

}  // namespace memplan
