#include "memory/card_ledger.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <utility>

#include "base/work.h"

namespace memplan {
namespace {

constexpr std::size_t largest_tensors_listed = 10;
// In replayed events. A longer recording may spend as many as it has.
constexpr std::size_t least_search_budget = 30'000;
constexpr std::size_t most_states = 64;  // and as many again, evenly spread, in a run of many steps
constexpr std::size_t events_to_copy_a_state = 200;

}  // namespace

CardLedger::CardLedger(const Recording& recording, int device, const AllocatorOptions& options, Limit limit)
    : recording_(recording), device_(device), options_(options), limit_(limit), replay_(recording, device, options) {
  saved_.push_back({CachingAllocator(options_, {unlimited, limit_.is_fraction}), 0});
}

CardUsage CardLedger::usage(const CardUsage* sibling) {
  CardUsage usage = measure_peaks();
  const bool as_full =
      sibling != nullptr && std::abs(sibling->peak_allocated - usage.peak_allocated) <= usage.peak_allocated / 1000;
  usage.least_limit = finishing_limit_from(as_full ? sibling->found_limit : round_up(usage.peak_allocated, 2 * MiB));
  if (usage.least_limit > usage.peak_reserved && !failure_under(usage.peak_reserved)) {
    usage.least_limit = usage.peak_reserved;
  }
  usage.found_limit = usage.least_limit;
  if (limit_.is_fraction || limit_.bytes < usage.peak_reserved) usage.failed_allocation = failure_under(limit_.bytes);
  // Success is not monotonic in the limit, so the search and the replay under the real limit can disagree.
  if (!usage.failed_allocation) {
    usage.least_limit = std::min(usage.least_limit, limit_.bytes);
  } else if (usage.least_limit <= limit_.bytes) {
    usage.least_limit = finishing_limit_from(round_up(limit_.bytes + 1, 2 * MiB));
  }
  return usage;
}

Bytes CardLedger::limit_above(Bytes failing, const CardUsage& usage) {
  Bytes limit = finishing_limit_from(failing);
  for (const Bytes known : {usage.peak_reserved, limit_.bytes}) {
    if (failing < known && known < limit && !failure_under(known)) limit = known;
  }
  return limit;
}

[[gnu::flatten]] CardUsage CardLedger::measure_peaks() {
  saved_.resize(1);
  CachingAllocator allocator = saved_.front().allocator;
  CardUsage usage{.device = device_};
  std::array<std::optional<PhasePeak>, phase_names.size()> phases;
  PhasePeak* phase = &phases.front().emplace();
  CategoryBytes by_category{};
  std::optional<std::size_t> peak_event;

  const std::span<const Event> events = recording_.events;
  for (std::size_t index = 0; index < events.size(); ++index) {
    pace<events_in_a_stint>(index);
    const Event event = events[index];
    const Bytes before = allocator.allocated();
    replay_.apply(event, allocator);
    const Bytes allocated = allocator.allocated();
    if (event.kind == EventKind::phase) {
      std::optional<PhasePeak>& begun = phases[event.operand];
      phase = begun ? &*begun : &begun.emplace(PhasePeak{static_cast<Phase>(event.operand)});
      save(allocator, index);
    } else if (allocated != before) {
      by_category[static_cast<int>(recording_.allocations[event.operand].category)] += allocated - before;
    }
    if (allocated <= before && event.kind != EventKind::phase) continue;
    phase->allocated = std::max(phase->allocated, allocated);
    phase->reserved = std::max(phase->reserved, allocator.reserved());
    if (allocated > usage.peak_allocated) {
      usage.peak_allocated = allocated;
      usage.peak_phase = phase->phase;
      usage.at_peak = by_category;
      peak_event = index;
    }
  }
  saved_.push_back({std::move(allocator), events.size()});

  for (const std::optional<PhasePeak>& peak : phases) {
    if (!peak) continue;
    usage.phases.push_back(*peak);
    usage.peak_reserved = std::max(usage.peak_reserved, peak->reserved);
  }
  if (peak_event) usage.largest_tensors = largest_alive_after(*peak_event);
  return usage;
}

[[gnu::noinline]] std::vector<TensorInfo> CardLedger::largest_alive_after(std::size_t event) const {
  const Allocations& allocations = recording_.allocations;
  std::vector<std::uint8_t> is_freed(allocations.size());
  std::vector<std::pair<Bytes, AllocationId>> alive;  // sizes negated: the largest first, and of equals the oldest
  const std::span<const Event> events = recording_.events;
  for (std::size_t index = event + 1; index-- > 0;) {
    pace<scanned_in_a_stint>(index);
    const AllocationId id = events[index].operand;
    if (events[index].kind == EventKind::allocate) {
      if (is_freed[id] == 0 && allocations[id].place == card(device_)) alive.emplace_back(-allocations[id].bytes, id);
    } else if (CardReplay::names_allocation(events[index])) {
      is_freed[id] = 1;
    }
  }
  const auto end = alive.begin() + static_cast<std::ptrdiff_t>(std::min(alive.size(), largest_tensors_listed));
  std::partial_sort(alive.begin(), end, alive.end());
  std::vector<TensorInfo> tensors;
  for (auto tensor = alive.begin(); tensor != end; ++tensor) tensors.push_back(describe(recording_, tensor->second));
  return tensors;
}

[[gnu::noinline]] void CardLedger::save(const CachingAllocator& allocator, std::size_t event) {
  const bool is_crowded =
      saved_.size() >= most_states && event - saved_.back().event < recording_.events.size() / most_states;
  if (!is_crowded) saved_.push_back({allocator, event});
}

std::optional<FailedAllocation> CardLedger::failure_under(Bytes limit) {
  replay_under(limit, false);
  if (saved_.back().event == recording_.events.size()) return std::nullopt;
  const SavedState failed = std::move(saved_.back());
  saved_.pop_back();  // it is halfway through an event, so no replay can resume from it
  const TensorInfo tensor = describe(recording_, recording_.events[failed.event].operand);
  return FailedAllocation{tensor, phase_after(recording_, failed.event),
                          failed.allocator.tried_to_allocate(tensor.bytes), failed.event,
                          step_of(recording_, failed.event)};
}

// A failed replay fails alike under every limit below the least that it was refused, so stepping from one such limit
// to the next finds the very least that finishes. That can take long, so it gets a budget. After it, each pass raises
// the limit wherever it would fail, until one holds for its final limit from start to end; this can overshoot.
Bytes CardLedger::finishing_limit_from(Bytes limit) {
  const std::size_t events = recording_.events.size();
  for (std::size_t replayed = 0; replayed < std::max(events, least_search_budget);) {
    replayed += replay_under(limit, false) + events_to_copy_a_state;
    if (saved_.back().event == events) return limit;
    limit = round_up(saved_.back().allocator.least_refused(), MiB);
    saved_.pop_back();
  }
  for (;;) {
    replay_under(limit, true);
    const CachingAllocator& finished = saved_.back().allocator;
    limit = std::max(limit, finished.limit());
    if (finished.same_under(limit)) return limit;
  }
}

[[gnu::flatten]] std::size_t CardLedger::replay_under(Bytes limit, bool elastic) {
  while (saved_.size() > 1 && !saved_.back().allocator.same_under(limit)) saved_.pop_back();
  const std::size_t first = saved_.back().event;
  const std::span<const Event> events = recording_.events;
  if (first == events.size()) {
    saved_.back().allocator.set_limit(limit, elastic);
    return 0;
  }
  stop_if_interrupted();
  CachingAllocator allocator = saved_.back().allocator;
  allocator.set_limit(limit, elastic);
  std::size_t index = first;
  for (; index < events.size() && replay_.apply(events[index], allocator); ++index) {
    pace<events_in_a_stint>(index);
    if (events[index].kind == EventKind::phase && index > first) save(allocator, index);
  }
  saved_.push_back({std::move(allocator), index});
  return index - first;
}

}  // namespace memplan
