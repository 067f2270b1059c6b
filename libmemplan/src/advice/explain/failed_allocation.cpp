#include "advice/explain/failed_allocation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "base/json.h"
#include "base/leaves.h"
#include "base/text.h"
#include "estimate/memory_findings.h"
#include "spec/behaviour/options.h"

namespace memplan {
namespace {

constexpr std::size_t most_sizes = 3;
constexpr std::size_t most_remedies_named = 4;
constexpr Bytes most_that_one_process_holds_outside = 3 * GiB;  // its CUDA context and NCCL

struct SameSize {
  OomMessage first;
  std::vector<std::string> ranks{};
};

std::vector<SameSize> group_by_size(const std::vector<OomMessage>& messages) {
  const auto size_of_message = [](const OomMessage& message) { return message.tried ? message.tried->bytes : -1; };
  std::vector<SameSize> groups;
  for (const OomMessage& message : messages) {
    auto group = std::ranges::find_if(
        groups, [&](const SameSize& other) { return size_of_message(other.first) == size_of_message(message); });
    if (group == groups.end()) group = groups.insert(group, {message});
    if (!group->first.allocated) group->first = message;  // another rank's line broke into it
    if (message.rank && std::ranges::count(group->ranks, std::to_string(*message.rank)) == 0)
      group->ranks.push_back(std::to_string(*message.rank));
  }
  if (groups.size() > 1) std::erase_if(groups, [](const SameSize& group) { return !group.first.tried; });
  groups.resize(std::min(groups.size(), most_sizes));
  return groups;
}

// The job that printed a message, as far as its tensor shows.
struct Culprit {
  std::optional<Sighting> sighting;
  std::optional<KnownJob> other{};  // if a setting that was assumed was not so
  Value supposed{};                 // that setting
};

// Some length gives any size, so it counts only if the card then holds about as much as the message says.
Culprit culprit_of(const OomMessage& message, const KnownJob& job) {
  Culprit best{job.find(message)};
  if (best.sighting) return best;
  const Bytes held = job.held_at(message);
  const auto distance = [held](const Sighting& sighting) { return std::abs(sighting.allocated_before - held); };
  for (const Value& supposed : job.other_assumptions()) {
    std::optional<KnownJob> other = job.with(supposed);
    std::optional<Sighting> sighting = other ? other->find(message) : std::nullopt;
    if (!sighting || (best.sighting && distance(*best.sighting) <= distance(*sighting))) continue;
    best.sighting = std::move(sighting);
    best.other.emplace(std::move(*other));
    best.supposed = supposed;
  }
  const std::optional<Sighting> solved = job.find_at_other_length(message);
  const Bytes near = best.sighting ? std::min(held / 10, distance(*best.sighting)) : held / 4;
  if (!solved || (message.allocated ? distance(*solved) >= near : best.sighting.has_value())) return best;
  if (solved->length <= job.job().batch.length) return {solved};
  if (!job.job().batch.data) return {solved, job.with(Value::Object{{"max_length", solved->length}})};
  return {solved, job.with(Value::Object{{"row_lengths", Value::Array{solved->length / 2, solved->length}},
                                         {"prompt_lengths", Value()}})};
}

// "key=value" for each key of nested settings.
std::vector<std::string> assignments(const Value& settings) {
  std::vector<std::string> all;
  for_each_leaf(settings, "",
                [&](const std::string& path, const Value& value) { all.push_back(path + '=' + plain_text(value)); });
  return all;
}

std::string what_failed(const SameSize& group, const Culprit& culprit, const KnownJob* job) {
  const OomMessage& message = group.first;
  const std::string who =
      group.ranks.empty() ? "PyTorch" : (group.ranks.size() > 1 ? "Ranks " : "Rank ") + join(group.ranks, ", ");
  if (!message.tried) return who + " ran out of GPU memory, and the log gives no size that a card could hold.";
  std::string text = fmt::format("{} could not allocate {}", who, torch_size_text(message.tried->bytes));
  if (job == nullptr) return text + ". Given a job that it can model, memplan names the tensor.";
  if (!culprit.sighting) {
    return text +
           ". No tensor of the job has that size, at a length that suits the log, so the run had other settings.";
  }
  const auto& [tensor, phase, held, length] = *culprit.sighting;
  const bool any_small_tensor =
      message.is_segment_size && message.tried->bytes <= job->job().allocator.large_segment_size;
  text += fmt::format("{} {} ({}), in the {} phase",
                      any_small_tensor ? ", a new segment for a small tensor such as" : ": that is", tensor.name,
                      name_of(tensor.category), name_of(phase));
  if (length > 0) {
    const std::int64_t rows =
        phase == Phase::evaluate && job->job().evaluation ? job->job().evaluation->rows : job->job().batch.rows;
    text += fmt::format(", for {} row{} of about {} tokens", rows, rows > 1 ? "s" : "", length);
    if (job->job().batch.data && culprit.other && culprit.supposed.is_null()) text += ", which `row_lengths` lack";
  }
  if (!culprit.supposed.is_null()) {
    text += fmt::format(", if the run had {}, where memplan assumed otherwise", assignments(culprit.supposed).front());
  }
  return text + '.';
}

std::string what_helps(const std::vector<Remedy>& remedies, const KnownJob& job) {
  const bool some_shrink = std::ranges::any_of(remedies, &Remedy::shrinks_tensor);
  std::vector<std::string> named;
  for (const Remedy& remedy : remedies) {
    if ((some_shrink && !remedy.shrinks_tensor) || named.size() == most_remedies_named) continue;
    named.push_back(fmt::format("{} ({})", join(assignments(remedy.changes), ", "), torch_size_text(remedy.required)));
  }
  const std::string need = fmt::format(" The job needs {} a card", torch_size_text(job.required()));
  if (named.empty()) return need + ", and no one setting lowers that.";
  return fmt::format("{}. {}, with the need after it: {}.", need,
                     some_shrink ? "What shrinks the tensor" : "What makes room", join(named, "; "));
}

// The least harmful plan. A job that should have room has none, and gets the mildest change that keeps its model and
// helps most surely.
Value best_changes(const std::vector<Remedy>& remedies, const KnownJob& job) {
  if (std::optional<Value> planned = job.best_plan()) return *planned;
  const auto best = std::ranges::max_element(remedies, {}, [&](const Remedy& remedy) {
    return std::tuple(remedy.suffices, remedy.keeps_model, remedy.shrinks_tensor);
  });
  return best != remedies.end() ? best->changes : Value::Object{};
}

std::optional<Bytes> held_by_others(const OomMessage& message) {
  if (!message.capacity || !message.free || !message.allocated || !message.cached || !message.tried) return {};
  const Bytes outside = *message.capacity - *message.free - *message.allocated - *message.cached;
  const Bytes foreign = outside - most_that_one_process_holds_outside;
  const bool decisive = foreign > *message.capacity / 10 && foreign + *message.free >= message.tried->bytes;
  return decisive ? std::optional(outside) : std::nullopt;
}

bool cache_would_hold_it(const OomMessage& message) {
  // Every run has some crumbs cached. They count only if they are a real part of the card.
  return message.tried && message.cached && message.allocated && *message.cached >= *message.allocated / 20 &&
         *message.cached + message.free.value_or(0) >= message.tried->bytes;
}

bool tensors_alone_overflow(const KnownJob& job, const OomMessage& message) {
  const Estimate& estimate = job.estimate();
  const Bytes capacity = message.capacity.value_or(job.job().hardware.gpu_memory.value_or(unlimited));
  return estimate.gpu.peak_allocated + estimate.outside_allocator > capacity;
}

Value defragmenting(const KnownJob* job) {
  const bool expandable = job == nullptr || has_expandable_segments(job->job().stack);
  return Value::Object{{"pytorch_cuda_alloc_conf", expandable ? "expandable_segments:True" : "max_split_size_mb:128"}};
}

Cause explain_one(const SameSize& group, const KnownJob* job) {
  const OomMessage& message = group.first;
  const Culprit culprit = job != nullptr ? culprit_of(message, *job) : Culprit{};
  const std::optional<Sighting>& sighting = culprit.sighting;
  if (culprit.other) job = &*culprit.other;
  Cause cause{{"gpu-oom", Severity::error, what_failed(group, culprit, job), "out of memory"}};
  Finding& finding = cause.finding;
  if (sighting) cause.tensor = sighting->tensor;
  if (message.tried) finding.symptom += ". Tried to allocate " + torch_size_text(message.tried->bytes);

  const bool overflows = job != nullptr && tensors_alone_overflow(*job, message);
  const bool already_expandable = job != nullptr && job->job().allocator.expandable_segments;
  if (const std::optional<Bytes> outside = held_by_others(message)) {
    finding.id = "gpu-used-by-others";
    finding.message += fmt::format(
        " {} of the card is held outside this process's PyTorch, by another job or by other ranks on the same card; "
        "`nvidia-smi` shows them.",
        torch_size_text(*outside));
    if (!overflows) return cause;
  } else if (cache_would_hold_it(message) && !overflows && !already_expandable) {
    finding.id = "gpu-fragmentation";
    finding.message += fmt::format(" This is fragmentation: {} is reserved but unused, in pieces too small for it.",
                                   torch_size_text(message.cached.value_or(0)));
    finding.fix = defragmenting(job);
    const std::optional<KnownJob> cured = job != nullptr ? job->with(finding.fix) : std::nullopt;
    if (!cured || !cured->estimate().gpu.failed_allocation) return cause;
  } else if (overflows) {
    finding.message += " The need is real, not fragmentation: the job's tensors alone outgrow the card.";
  } else if (message.tried && message.cached) {
    finding.message +=
        fmt::format(" The need is real, not fragmentation: only {} is reserved but unused, and {} is free.",
                    torch_size_text(*message.cached), torch_size_text(message.free.value_or(0)));
  }
  if (job == nullptr) {
    finding.message += " The mildest cures are a smaller batch with more accumulation, then gradient checkpointing.";
    return cause;
  }

  const std::optional<Bytes> given = job->job().hardware.gpu_memory;
  if (given && message.capacity && std::abs(*given - *message.capacity) > *given / 10) {
    finding.message += fmt::format(" The log's card has {}, and the job's has {}.", torch_size_text(*message.capacity),
                                   torch_size_text(*given));
  }

  if (sighting && message.allocated &&
      *message.allocated - sighting->allocated_before > std::max(GiB, *message.allocated / 10)) {
    finding.message +=
        fmt::format(" The run held {} by then, and the job as given holds {}; the rest is not explained.",
                    torch_size_text(*message.allocated), torch_size_text(sighting->allocated_before));
  }
  std::vector<Remedy> remedies = job->remedies(sighting);
  if (message.cached && !cache_would_hold_it(message)) {
    std::erase_if(remedies, [&](const Remedy& remedy) { return remedy.changes == defragmenting(job); });
  }
  finding.message += what_helps(remedies, *job);
  finding.fix = best_changes(remedies, *job);
  return cause;
}

}  // namespace

std::vector<Cause> explain_failed_allocations(const std::vector<OomMessage>& messages, const KnownJob* job) {
  std::vector<Cause> causes;
  for (const SameSize& group : group_by_size(messages)) causes.push_back(explain_one(group, job));
  return causes;
}

}  // namespace memplan
