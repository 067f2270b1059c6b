#include "memory/stretch.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "memory/replay.h"

namespace memplan {
namespace {

std::span<const Event> events_of(const Recording& recording, const Stretch& stretch) {
  return std::span(recording.events).subspan(stretch.begin.events, stretch.end.events - stretch.begin.events);
}

bool alike(const Allocation& a, const Allocation& b) {
  return a.bytes == b.bytes && a.place == b.place && a.stream == b.stream && a.category == b.category;
}

bool concerns_cards(const Recording& recording, Event event) {
  if (CardReplay::names_allocation(event)) return is_card(recording.allocations[event.operand].place);
  return event.kind != EventKind::milestone;
}

}  // namespace

bool is_self_contained(const Recording& recording, const Stretch& stretch) {
  std::size_t ended = 0;
  for (const Event event : events_of(recording, stretch)) {
    if (!CardReplay::names_allocation(event)) continue;
    if (event.operand < stretch.begin.allocations) return false;
    if (event.kind == EventKind::free || event.kind == EventKind::release) ++ended;
  }
  return ended == stretch.end.allocations - stretch.begin.allocations;
}

bool append_stretch(Recording& target, const Recording& source, const Stretch& stretch) {
  const Position start = end_of(target);
  // Unsigned, so that it may wrap to shift backwards.
  const auto shift = static_cast<AllocationId>(start.allocations - stretch.begin.allocations);
  for (const Event event : events_of(source, stretch)) {
    if (!CardReplay::names_allocation(event) || event.operand >= stretch.begin.allocations) continue;
    const AllocationId id = event.operand + shift;
    if (id >= start.allocations || !alike(target.allocations[id], source.allocations[event.operand])) return false;
  }

  target.allocations.append(source.allocations, stretch.begin.allocations, stretch.end.allocations);
  target.events.resize(start.events + stretch.end.events - stretch.begin.events);
  std::ranges::transform(events_of(source, stretch), target.events.data() + start.events, [shift](Event event) {
    return Event{event.kind, event.operand + (CardReplay::names_allocation(event) ? shift : 0)};
  });
  target.cards = std::max(target.cards, source.cards);
  return true;
}

bool same_on_cards(const Recording& first, const Recording& second) {
  std::vector<AllocationId> twins(first.allocations.size());
  const auto next_in_second = [&](auto from) {
    return std::find_if(from, second.events.end(), [&](Event event) { return concerns_cards(second, event); });
  };
  auto other = next_in_second(second.events.begin());
  for (std::size_t index = 0; index < first.events.size(); ++index) {
    pace<scanned_in_a_stint>(index);
    const Event event = first.events[index];
    if (!concerns_cards(first, event)) continue;
    if (other == second.events.end() || other->kind != event.kind) return false;
    if (event.kind == EventKind::allocate) {
      if (!alike(first.allocations[event.operand], second.allocations[other->operand])) return false;
      twins[event.operand] = other->operand;
    }
    if (other->operand != (CardReplay::names_allocation(event) ? twins[event.operand] : event.operand)) return false;
    other = next_in_second(other + 1);
  }
  return other == second.events.end();
}

std::size_t same_event_in(const Recording& second, const Recording& first, std::size_t event) {
  auto before = std::ranges::count_if(std::span(first.events).first(event),
                                      [&](Event earlier) { return concerns_cards(first, earlier); });
  const auto same =
      std::ranges::find_if(second.events, [&](Event other) { return concerns_cards(second, other) && before-- == 0; });
  return static_cast<std::size_t>(same - second.events.begin());
}

std::optional<Recording> with_prompt_frees(const Recording& recording) {
  if (std::ranges::none_of(recording.events, [](Event event) { return event.kind == EventKind::free_later; }))
    return std::nullopt;
  Recording prompt = recording;
  std::erase_if(prompt.events, [](Event event) { return event.kind == EventKind::release; });
  for (Event& event : prompt.events) {
    if (event.kind == EventKind::free_later) event.kind = EventKind::free;
  }
  return prompt;
}

}  // namespace memplan
