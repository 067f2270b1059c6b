#include "advice/explain/sighting.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <set>

#include "memory/caching_allocator.h"
#include "memory/replay.h"

namespace memplan {
namespace {

constexpr std::size_t most_lengths = 24;
constexpr std::int64_t shortest = 8;

bool rounds_to(Bytes bytes, PrintedSize printed) { return std::abs(bytes - printed.bytes) <= printed.rounding; }

// A tensor goes with the length, or in attention perhaps with its square.
std::set<std::int64_t> lengths_giving(const Job& job, const Recording& recording, Bytes wanted, std::int64_t longest) {
  std::set<std::pair<Bytes, bool>, std::greater<>> sizes;
  for (AllocationId id = 0; id < recording.allocations.size(); ++id) {
    pace<events_in_a_stint>(id);
    const Allocation& allocation = recording.allocations[id];
    if (!is_card(allocation.place) || !goes_with_width(allocation.category)) continue;
    sizes.emplace(allocation.bytes, false);
    if (allocation.category == Category::attention) sizes.emplace(allocation.bytes, true);
  }
  const std::int64_t multiple = job.batch.flattened ? 1 : job.batch.multiple;
  std::set<std::int64_t> lengths;
  for (const auto& [bytes, is_square] : sizes) {
    const double share = static_cast<double>(wanted) / static_cast<double>(bytes);
    const double length = static_cast<double>(job.batch.length) * (is_square ? std::sqrt(share) : share);
    if (length < shortest || length > static_cast<double>(longest) || lengths.size() == most_lengths) continue;
    lengths.insert(std::max<std::int64_t>(std::llround(length / static_cast<double>(multiple)), 1) * multiple);
  }
  return lengths;
}

}  // namespace

std::optional<Sighting> find_tensor(const Job& job, const std::vector<RankWalk>& walks, const OomMessage& message,
                                    Bytes held) {
  if (!message.tried) return {};
  const CachingAllocator allocator(job.allocator);
  std::optional<Sighting> best;
  for (const RankWalk& rank : walks) {
    const Recording& recording = rank.walk.recording;
    for (int device = 0; device < recording.cards; ++device) {
      trace_card(recording, device, job.allocator, [&](const TraceEntry& entry) {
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

std::optional<Sighting> solve_for_length(const Job& job, const std::vector<RankWalk>& walks, const OomMessage& message,
                                         Bytes held, std::int64_t longest) {
  if (!message.tried || !job.batch.widths.empty()) return {};
  const Bytes wanted = message.tried->bytes - (message.is_segment_size ? MiB : 0);  // segments round up to 2 MiB
  std::optional<Sighting> best;
  for (const std::int64_t length : lengths_giving(job, walks.front().walk.recording, wanted, longest)) {
    Job other = job;
    other.batch.length = other.batch.unpadded_length = length;
    if (other.evaluation) other.evaluation->length = length;
    other.batch.unscored = std::min(job.batch.unscored, length - 1);
    std::optional<Sighting> found = find_tensor(other, walk_ranks(other), message, held);
    if (!found || (best && std::abs(best->allocated_before - held) <= std::abs(found->allocated_before - held)))
      continue;
    best = std::move(found);
    best->length = length;
  }
  return best;
}

}  // namespace memplan
