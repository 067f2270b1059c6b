// What is allocated at any one moment of a run, such as the last layer's backward pass, is linear in the number of
// layers, though which moment is the peak is not. So the same walk is made with three layers and with four, each moment
// is extended to the real number, and the highest wins.
#include "advice/folded.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "memory/replay.h"
#include "train/run.h"

namespace memplan {
namespace {

constexpr int fewer_layers = 3;
// The layers between the second and the last but one lie between those two in every respect.
enum LayerSlot : std::uint8_t { first_layer, second_layer, penultimate_layer, last_layer, layer_slots };

bool can_fold(const Job& job) {
  const Architecture& model = job.architecture;
  const Parallelism& parallelism = job.parallelism;
  const bool layers_alike = std::ranges::count(model.sliding_layers, model.slides(0)) == model.layers &&
                            model.unrotated_layers.empty() && !model.mixture && !model.linear_attention &&
                            model.towers.empty() && job.weights.trained_patterns.empty();
  // Buckets, partitions and maps across cards fill up by size, and not by layer.
  const bool sharded_by_layer = parallelism.strategy == Strategy::fsdp && parallelism.fsdp.wrap == WrapPolicy::by_layer;
  const bool on_one_card = parallelism.strategy == Strategy::single && parallelism.visible_gpus == 1;
  return model.layers > fewer_layers + 1 && layers_alike && (sharded_by_layer || on_one_card);
}

// For each scope: its layer's slot, or a slot of its own after those.
std::vector<std::size_t> slots_of(const Recording& recording, const Architecture& model) {
  const std::string prefix = std::string(model.paths.decoder) + '.' + std::string(model.paths.layers) + '.';
  std::vector<std::size_t> slots;
  slots.reserve(recording.scopes.size());
  std::size_t next = layer_slots;
  for (const std::string& path : recording.scopes) {
    int layer = -1;
    if (path.starts_with(prefix)) std::from_chars(path.data() + prefix.size(), path.data() + path.size(), layer);
    const int slot = layer == model.layers - 1 ? last_layer : layer;
    slots.push_back(layer < 0 ? next++ : static_cast<std::size_t>(slot));
  }
  return slots;
}

// The most that is allocated within each slot, for each phase in turn.
std::vector<Bytes> peaks_by_moment(const Recording& recording, const Architecture& model) {
  const std::vector<std::size_t> slots = slots_of(recording, model);
  const std::size_t width = std::max<std::size_t>(std::ranges::max(slots) + 1, layer_slots);
  std::vector<Bytes> peaks;
  Bytes allocated = 0;
  for (const Event event : recording.events) {
    if (event.kind == EventKind::phase) peaks.resize(peaks.size() + width);
    if (event.kind > EventKind::free_later) continue;
    const Allocation& allocation = recording.allocations[event.operand];
    if (!is_card(allocation.place)) continue;
    if (event.kind != EventKind::allocate) {
      allocated -= round_up(allocation.bytes, 512);
      continue;
    }
    allocated += round_up(allocation.bytes, 512);
    Bytes& peak = peaks[peaks.size() - width + slots[allocation.scope]];
    peak = std::max(peak, allocated);
  }
  if (model.layers == fewer_layers) {
    for (std::size_t row = 0; row < peaks.size(); row += width)
      peaks[row + penultimate_layer] = peaks[row + second_layer];
  }
  return peaks;
}

// Calls `use` with the recording of each kind of rank that the job asks about.
template <class Use>
void walk_ranks(const Job& job, ThirdStep third_step, const Use& use) {
  const Walk first = walk_run(job, job.rank.value_or(0), {.third_step = third_step});
  use(first.recording);
  if (job.rank) return;
  for (const RankKind& kind : rank_kinds(job)) {
    if (kind.rank != 0) use(walk_run(job, kind.rank, {&first, third_step}).recording);
  }
}

std::vector<Bytes> peaks_with(Job job, int layers) {
  job.architecture.layers = layers;
  job.architecture.sliding_layers.resize(static_cast<std::size_t>(layers));
  std::vector<Bytes> peaks;
  walk_ranks(job, ThirdStep::left_out, [&](const Recording& recording) {
    const std::vector<Bytes> more = peaks_by_moment(recording, job.architecture);
    peaks.insert(peaks.end(), more.begin(), more.end());
  });
  return peaks;
}

Bytes unfolded_peak(const Job& job) {
  Bytes peak = 0;
  walk_ranks(job, ThirdStep::copied_if_alike, [&](const Recording& recording) {
    for (int device = 0; device < recording.cards; ++device) {
      CardReplay replay(recording, device);
      CachingAllocator allocator(job.allocator);
      for (const Event event : recording.events) {
        replay.apply(event, allocator);
        peak = std::max(peak, allocator.allocated());
      }
    }
  });
  return peak;
}

}  // namespace

Bytes folded_peak_allocated(const Job& job) {
  if (!can_fold(job)) return unfolded_peak(job);
  const std::vector<Bytes> fewer = peaks_with(job, fewer_layers);
  const std::vector<Bytes> more = peaks_with(job, fewer_layers + 1);
  if (fewer.size() != more.size()) return unfolded_peak(job);
  Bytes peak = 0;
  for (std::size_t moment = 0; moment < more.size(); ++moment) {
    const Bytes growth = fewer[moment] > 0 ? more[moment] - fewer[moment] : 0;
    peak = std::max(peak, more[moment] + growth * (job.architecture.layers - fewer_layers - 1));
  }
  return peak;
}

}  // namespace memplan
