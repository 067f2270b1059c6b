#include "report/snapshot.h"

#include <fmt/core.h>

#include <iterator>
#include <map>

#include "memory/replay.h"
#include "report/figures.h"
#include "report/pickle.h"

namespace memplan::report {
namespace {

class SnapshotWriter {
 public:
  SnapshotWriter(const Recording& recording, int device) : recording_(recording), device_(device) {}

  std::string write(const AllocatorOptions& options) {
    out_.begin_dict();
    out_.write("device_traces");
    out_.begin_list();
    for (int device = 0; device <= device_; ++device) {
      out_.begin_list();
      if (device == device_) trace_card(recording_, device, options, [this](const TraceEntry& entry) { add(entry); });
      out_.append();
    }
    out_.write("segments");
    out_.begin_list();
    for (const auto& [address, segment] : segments_) write_segment(address, segment);
    out_.end_dict();
    return out_.finish();
  }

 private:
  struct Span {
    Bytes bytes = 0;
    Stream stream = 0;
    bool small = false;
  };

  void add(const TraceEntry& entry) {
    out_.begin_dict();
    out_.member("action", name_of(entry.action));
    out_.member("addr", static_cast<std::int64_t>(entry.address));
    out_.member("size", entry.bytes);
    out_.member("stream", entry.stream);
    out_.member("time_us", static_cast<std::int64_t>(entry.event));
    // The visualizer colours by category, and fails unless "unknown" is among them.
    const bool is_tensor = entry.action <= TraceAction::free_completed && entry.allocation;
    out_.member("category", is_tensor ? name_of(recording_.allocations[*entry.allocation].category) : "unknown");
    const bool is_free = entry.action == TraceAction::free_requested || entry.action == TraceAction::free_completed;
    write_frames(is_free ? nullptr : &entry);
    out_.end_dict();
    out_.append();
    track(entry);
  }

  // The visualizer starts from the state at the end of the run, and undoes events from there.
  void track(const TraceEntry& entry) {
    switch (entry.action) {
      case TraceAction::alloc:
      case TraceAction::free_requested: blocks_[entry.address] = entry; break;
      case TraceAction::free_completed: blocks_.erase(entry.address); break;
      case TraceAction::segment_alloc: segments_[entry.address] = span_of(entry); break;
      case TraceAction::segment_free: segments_.erase(entry.address); break;
      case TraceAction::segment_map: map_pages(entry); break;
      case TraceAction::segment_unmap: unmap_pages(entry); break;
    }
  }

  Span span_of(const TraceEntry& entry) const {
    return {entry.bytes, entry.stream, entry.allocation && recording_.allocations[*entry.allocation].bytes <= MiB};
  }

  // Neighbouring pages of an expandable segment are one segment in a snapshot.
  void map_pages(const TraceEntry& entry) {
    const auto join_next = [this](auto left) {
      const auto right = segments_.find(left->first + left->second.bytes);
      if (right == segments_.end() || right->second.stream != left->second.stream) return;
      left->second.bytes += right->second.bytes;
      segments_.erase(right);
    };
    const auto mapped = segments_.emplace(entry.address, span_of(entry)).first;
    join_next(mapped);
    if (mapped != segments_.begin()) join_next(std::prev(mapped));
  }

  void unmap_pages(const TraceEntry& entry) {
    const auto holder = std::prev(segments_.upper_bound(entry.address));
    Span rest = holder->second;
    holder->second.bytes = static_cast<Bytes>(entry.address - holder->first);
    rest.bytes -= holder->second.bytes + entry.bytes;
    if (holder->second.bytes == 0) segments_.erase(holder);
    if (rest.bytes > 0) segments_[entry.address + entry.bytes] = rest;
  }

  void write_frames(const TraceEntry* entry) {
    out_.write("frames");
    out_.begin_list();
    if (entry == nullptr || !entry->allocation) return;
    const TensorInfo tensor = describe(recording_, *entry->allocation);
    write_frame(name_of(tensor.category), fmt::format("{} {}", tensor.name, shape_text(tensor)));
    write_frame("phase", name_of(entry->phase));
  }

  void write_frame(std::string_view filename, std::string_view name) {
    out_.begin_dict();
    out_.member("filename", filename);
    out_.member("line", 0);
    out_.member("name", name);
    out_.end_dict();
    out_.append();
  }

  // `entry` is the block's last, or null for a free block.
  void write_block(Address address, Bytes bytes, const TraceEntry* entry) {
    if (bytes == 0) return;
    std::string_view state = "inactive";
    if (entry != nullptr) state = entry->action == TraceAction::alloc ? "active_allocated" : "active_awaiting_free";
    out_.begin_dict();
    out_.member("address", static_cast<std::int64_t>(address));
    out_.member("size", bytes);
    out_.member("requested_size", entry != nullptr ? entry->bytes : 0);
    out_.member("state", state);
    write_frames(entry);
    out_.end_dict();
    out_.append();
  }

  void write_segment(Address start, const Span& segment) {
    out_.begin_dict();
    out_.member("device", device_);
    out_.member("address", static_cast<std::int64_t>(start));
    out_.member("total_size", segment.bytes);
    out_.member("stream", segment.stream);
    out_.member("segment_type", segment.small ? "small" : "large");
    out_.write("blocks");
    out_.begin_list();
    const Address end = start + segment.bytes;
    Address position = start;
    Bytes active = 0;
    Bytes allocated = 0;
    for (auto block = blocks_.lower_bound(start); block != blocks_.lower_bound(end); ++block) {
      const TraceEntry& entry = block->second;
      write_block(position, static_cast<Bytes>(entry.address - position), nullptr);
      write_block(entry.address, entry.block_size, &entry);
      position = entry.address + entry.block_size;
      active += entry.block_size;
      if (entry.action == TraceAction::alloc) allocated += entry.block_size;
    }
    write_block(position, static_cast<Bytes>(end - position), nullptr);
    out_.member("allocated_size", allocated);
    out_.member("active_size", active);
    out_.end_dict();
    out_.append();
  }

  const Recording& recording_;
  int device_;
  PickleWriter out_;
  std::map<Address, Span> segments_;
  std::map<Address, TraceEntry> blocks_;
};

int reported_rank(const Estimate& estimate) {
  const CardUsage& reported = estimate.gpu;
  for (const RankUsage& rank : estimate.ranks) {
    for (const CardUsage& card : rank.cards) {
      if (card.device == reported.device && card.peak_allocated == reported.peak_allocated &&
          card.least_limit == reported.least_limit) {
        return rank.kind.rank;
      }
    }
  }
  return 0;
}

}  // namespace

std::string snapshot_pickle(const Estimate& estimate) {
  const Job& job = estimate.resolved.job;
  const Walk walk = walk_run(job, job.rank.value_or(reported_rank(estimate)));
  return SnapshotWriter(walk.recording, estimate.gpu.device).write(job.allocator);
}

}  // namespace memplan::report
