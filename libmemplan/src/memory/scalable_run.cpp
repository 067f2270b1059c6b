#include "memory/scalable_run.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "memory/replay.h"

namespace memplan {
namespace {

constexpr int most_quarters = 8;  // attention's scores go with the square

// The same line of the model's code, in the same phase of the run.
using Origin = std::tuple<int, ScopeId, std::string_view>;

template <class Visit>
void for_each_allocation(const Recording& recording, const Visit& visit) {
  int phases = 0;
  for (const Event event : recording.events) {
    phases += event.kind == EventKind::phase ? 1 : 0;
    if (event.kind != EventKind::allocate) continue;
    const AllocationId id = event.operand;
    pace<allocations_in_a_stint>(id);
    visit(id, Origin{phases, recording.allocations.scope_of(id), recording.allocations[id].what});
  }
}

// For each allocation, the size of its like in another walk; 0 if it has none.
std::vector<Bytes> sizes_in(const Recording& other, const Recording& full) {
  std::vector<Bytes> sizes(full.allocations.size());
  if (other.allocations.size() == sizes.size()) {
    AllocationId id = 0;
    for (; id < sizes.size() && other.allocations[id].what == full.allocations[id].what; ++id) {
      sizes[id] = other.allocations[id].bytes;
    }
    if (id == sizes.size()) return sizes;
    std::ranges::fill(sizes, 0);
  }
  std::map<Origin, std::pair<std::vector<Bytes>, std::size_t>> known;  // and how many are matched
  for_each_allocation(other, [&](AllocationId id, const Origin& origin) {
    known[origin].first.push_back(other.allocations[id].bytes);
  });
  for_each_allocation(full, [&](AllocationId id, const Origin& origin) {
    auto& [found, matched] = known[origin];
    if (!found.empty()) sizes[id] = found[std::min(matched++, found.size() - 1)];
  });
  return sizes;
}

std::uint8_t quarters(Bytes full, Bytes smaller) {
  if (smaller == full) return 0;
  const double power =
      std::log(static_cast<double>(smaller) / static_cast<double>(full)) / std::log(ScalableRun::probe_share);
  return static_cast<std::uint8_t>(std::clamp<long>(std::lround(4 * power), 0, most_quarters));
}

// By square roots, which are the same on every machine.
std::array<double, most_quarters + 1> powers_of(double share) {
  std::array<double, most_quarters + 1> powers{1};
  const double root = std::sqrt(std::sqrt(share));
  for (std::size_t i = 1; i < powers.size(); ++i) powers[i] = powers[i - 1] * root;
  return powers;
}

bool is_large(const Allocation& allocation) { return allocation.bytes > CachingAllocator::largest_small_request; }

Bytes reserved_by_small_tensors(const Recording& recording, int device, const AllocatorOptions& options) {
  CardReplay replay(recording, device, options);
  CachingAllocator allocator(options);
  Bytes most = 0;
  for_each_event<events_in_a_stint>(recording, [&](Event event) {
    if (replay.concerns(event) && !is_large(recording.allocations[event.operand])) replay.apply(event, allocator);
    most = std::max(most, allocator.reserved());
  });
  return most;
}

}  // namespace

ScalableRun::ScalableRun(const Recording& full, const Recording& narrower, const Recording* barer, int device,
                         const AllocatorOptions& options)
    : options_(options),
      slots_(full.allocations.size()),
      small_pools_(reserved_by_small_tensors(full, device, options)) {
  const std::vector<Bytes> narrow = sizes_in(narrower, full);
  const std::vector<Bytes> bare = barer != nullptr ? sizes_in(*barer, full) : std::vector<Bytes>(slots_);
  std::vector<std::map<std::pair<Bytes, Bytes>, std::uint32_t>> known(full.allocations.distinct().size());
  const auto scaling_of = [&](AllocationId id) {
    const auto [found, is_new] = known[full.allocations.distinct_index_of(id)].try_emplace(
        {narrow[id], bare[id]}, static_cast<std::uint32_t>(scalings_.size()));
    if (is_new) {
      const Allocation& tensor = full.allocations[id];
      scalings_.push_back({tensor.bytes, tensor.stream,
                           narrow[id] > 0 ? quarters(tensor.bytes, narrow[id]) : std::uint8_t{4},
                           bare[id] > 0 ? quarters(tensor.bytes, bare[id]) : std::uint8_t{0}});
    }
    return found->second;
  };
  Ops* ops = &start_;
  Phase phase = Phase::load;
  for (std::uint32_t index = 0; index < full.events.size(); ++index) {
    pace<events_in_a_stint>(index);
    const EventKind kind = full.events[index].kind;
    const AllocationId id = full.events[index].operand;
    if (kind == EventKind::phase) {
      const Phase before = std::exchange(phase, static_cast<Phase>(id));
      if (begins_step(before, phase)) ops = &steps_.emplace_back();
      if (phase > Phase::optimizer) ops = &pause_;
    } else if (kind == EventKind::batch_begins || kind == EventKind::empty_cache) {
      ops->push_back({.kind = kind});
    } else if (kind != EventKind::milestone) {
      const Allocation& allocation = full.allocations[id];
      if (allocation.place != card(device) || !is_large(allocation)) continue;
      ops->push_back({id, index, kind == EventKind::allocate ? scaling_of(id) : 0, kind});
    }
  }
  const Ops& last = steps_.back();
  batches_in_a_step_ = static_cast<std::size_t>(std::ranges::count(last, EventKind::batch_begins, &Op::kind));

  const auto [taken, left] = taken_over_and_left(last);
  for (std::size_t i = 0; i < std::min(taken.size(), left.size()); ++i) {
    handed_on_.emplace_back(taken[i].slot, left[i].slot);
  }
  for (const Op& op : taken_over_and_left(pause_).second) {  // the walk ends with what its save still holds
    pause_.push_back({.slot = op.slot, .kind = op.kind == EventKind::allocate ? EventKind::free : EventKind::release});
  }
}

std::pair<ScalableRun::Ops, ScalableRun::Ops> ScalableRun::taken_over_and_left(const Ops& ops) {
  std::map<AllocationId, Op> taken;
  std::map<AllocationId, Op> left;
  for (const Op& op : ops) {
    pace<allocations_in_a_stint>(static_cast<std::size_t>(&op - ops.data()));
    if (!CardReplay::names_allocation(Event{op.kind, 0})) continue;
    if (op.kind != EventKind::allocate && !left.contains(op.slot)) {
      taken[op.slot] = op;
    } else if (op.kind == EventKind::allocate || op.kind == EventKind::free_later) {
      left[op.slot] = op;
    } else {
      left.erase(op.slot);
    }
  }
  std::pair<Ops, Ops> both;
  for (const auto& [slot, op] : taken) both.first.push_back(op);
  for (const auto& [slot, op] : left) both.second.push_back(op);
  return both;
}

ScalableRun::Replay::Replay(const ScalableRun& run, Limit limit, bool elastic)
    : run_(&run), allocator_(run.options_, limit), blocks_(run.slots_) {
  stop_if_interrupted();
  allocator_.set_limit(limit.bytes - run.small_pools_, elastic);
  apply(run.start_, {});
}

bool ScalableRun::Replay::step(std::span<const BatchScale> batches) {
  if (steps_done_ >= run_->steps_.size()) {
    for (const auto& [taken, left] : run_->handed_on_) blocks_[taken] = std::exchange(blocks_[left], {});
  }
  return apply(run_->steps_[std::min(steps_done_++, run_->steps_.size() - 1)], batches);
}

[[gnu::noinline]] void ScalableRun::Replay::scale_to(BatchScale batch) {
  const auto by_width = powers_of(batch.width);
  const auto by_labels = powers_of(batch.labels);
  orders_.clear();
  for (const Scaling& each : run_->scalings_) {
    const double share = std::min(by_width[each.width_quarters] * by_labels[each.label_quarters], 1.0);
    const Bytes bytes = std::max<Bytes>(std::llround(static_cast<double>(each.bytes) * share), 1);
    orders_.push_back(allocator_.order_for(bytes, each.stream));
  }
}

[[gnu::flatten]] bool ScalableRun::Replay::apply(const Ops& ops, std::span<const BatchScale> batches) {
  if (has_failed_) return false;
  scale_to(batches.empty() ? BatchScale{} : batches.front());
  std::size_t batch = 0;
  for (const Op& op : ops) {
    pace<events_in_a_stint>(++ops_done_);
    auto& [block, owner] = blocks_[op.slot];
    if (op.kind == EventKind::allocate) {
      owner = ++allocations_;
      block = allocator_.allocate(orders_[op.scaling], owner);
      if (block != no_block) continue;
      failed_event_ = op.event;
      has_failed_ = true;
      return false;
    }
    if (op.kind == EventKind::batch_begins) {
      if (batch > 0) scale_to(batches[batch]);
      ++batch;
    } else if (op.kind == EventKind::empty_cache) {
      allocator_.empty_cache();
    } else if (block == no_block) {
      continue;  // a pause has freed it, or the second step did and no later one
    } else if (op.kind == EventKind::free) {
      allocator_.free(std::exchange(block, no_block));
    } else if (op.kind == EventKind::free_later) {
      allocator_.free_later(block);
    } else {
      allocator_.release(std::exchange(block, no_block), owner);
    }
  }
  return true;
}

}  // namespace memplan
