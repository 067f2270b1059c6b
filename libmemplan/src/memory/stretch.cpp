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

// `source` may be `target`, which std::vector::insert does not allow.
template <class T>
void append(std::vector<T>& target, const std::vector<T>& source, std::size_t begin, std::size_t end) {
  if (&target != &source) {
    target.insert(target.end(), source.data() + begin, source.data() + end);
    return;
  }
  const std::size_t start = target.size();
  target.resize(start + end - begin);
  std::copy(source.data() + begin, source.data() + end, target.data() + start);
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

  const auto shape_shift = static_cast<std::uint32_t>(&target == &source ? 0 : target.shapes.size());
  if (&target != &source) target.shapes.insert(target.shapes.end(), source.shapes.begin(), source.shapes.end());
  append(target.allocations, source.allocations, stretch.begin.allocations, stretch.end.allocations);
  append(target.events, source.events, stretch.begin.events, stretch.end.events);
  for (Allocation& allocation : std::span(target.allocations).subspan(start.allocations)) {
    allocation.shape += shape_shift;
  }
  for (Event& event : std::span(target.events).subspan(start.events)) {
    if (CardReplay::names_allocation(event)) event.operand += shift;
  }
  target.cards = std::max(target.cards, source.cards);
  return true;
}

bool same_on_cards(const Recording& first, const Recording& second) {
  if (first.events.size() != second.events.size()) return false;
  for (std::size_t index = 0; index < first.events.size(); ++index) {
    const Event a = first.events[index];
    const Event b = second.events[index];
    const bool on_card = CardReplay::names_allocation(a) && is_card(first.allocations[a.operand].place);
    const bool other_on_card = CardReplay::names_allocation(b) && is_card(second.allocations[b.operand].place);
    if (!on_card && !other_on_card && CardReplay::names_allocation(a) && CardReplay::names_allocation(b)) continue;
    if (a.kind != b.kind || a.operand != b.operand || on_card != other_on_card) return false;
    if (on_card && !alike(first.allocations[a.operand], second.allocations[b.operand])) return false;
  }
  return true;
}

std::optional<Recording> with_prompt_frees(const Recording& recording) {
  if (std::ranges::count(recording.events, EventKind::free_later, &Event::kind) == 0) return std::nullopt;
  Recording prompt = recording;
  std::erase_if(prompt.events, [](Event event) { return event.kind == EventKind::release; });
  for (Event& event : prompt.events) {
    if (event.kind == EventKind::free_later) event.kind = EventKind::free;
  }
  return prompt;
}

}  // namespace memplan
