#include "estimate/long_run.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "estimate/batch_draws.h"
#include "memory/replay.h"

namespace memplan {
namespace {

constexpr std::size_t affordable_events = 1'500'000;
constexpr std::size_t fewest_starts = 6;
constexpr std::size_t most_starts = 64;
constexpr std::uint32_t confirming_rounds = 4;
// What outlives the first step stays where that step's cache put it, so many starts find more than one long run.
constexpr std::size_t steps_to_a_start = 6;
constexpr std::size_t widest_is_one_in = 4;
constexpr std::uint32_t natural_runs = 5;
constexpr std::int64_t natural_steps_to_a_start = 4;  // so that these runs cost as much as confirming
constexpr int batches_in_a_pause = 3;

std::int64_t narrowed(std::int64_t tokens) {
  return static_cast<std::int64_t>(std::ceil(static_cast<double>(tokens) * ScalableRun::probe_share));
}

ScalableRun scalable_run(const Job& job, const RankWalk& rank, int device) {
  Job probe = job;
  for (std::int64_t* tokens : {&probe.batch.length, &probe.batch.unpadded_length, &probe.batch.unscored}) {
    *tokens = narrowed(*tokens);
  }
  if (probe.evaluation) probe.evaluation->length = narrowed(probe.evaluation->length);
  const Walk narrower = walk_run(probe, rank.kind.rank);
  const Training& training = job.training;
  if (!training.fused_head && !training.chunked_loss && !training.trainer.has_reference) {
    return {rank.walk.recording, narrower.recording, nullptr, device, job.allocator};
  }
  probe = job;
  probe.batch.fill.labels *= ScalableRun::probe_share;
  const Walk barer = walk_run(probe, rank.kind.rank);
  return {rank.walk.recording, narrower.recording, &barer.recording, device, job.allocator};
}

}  // namespace

LongRun::LongRun(const Job& job, const RankWalk& rank, int device)
    : job_(job),
      recording_(rank.walk.recording),
      options_(job.allocator),
      run_(scalable_run(job, rank, device)),
      starts_(static_cast<std::uint32_t>(
          std::clamp(affordable_events / run_.events_in_a_step() / steps_to_a_start, fewest_starts, most_starts))) {}

Bytes LongRun::limit_of_start(Limit limit, std::uint32_t seed) const {
  std::vector<BatchScale> batches(run_.batches_in_a_step());
  BatchDraws draws(job_.batch, seed);
  const auto draw = [&] { return draws.below(widest_is_one_in) == 0 ? BatchScale{} : draws.next(); };
  ScalableRun::Replay replay(run_, limit, true);
  for (std::size_t step = 0; step < steps_to_a_start; ++step) {
    std::ranges::generate(batches, draw);
    replay.step(batches);
    if (step != run_.walked_steps() - 1 + seed % 2) continue;  // a pause takes over from the last step that was walked
    for (int batch = 0; batch < (job_.evaluation ? batches_in_a_pause : 1); ++batch) replay.pause(draw());
  }
  return replay.limit();
}

Bytes LongRun::limit_from(Limit limit) const {
  for (std::uint32_t seed = 0; seed < starts_; ++seed) limit.bytes = limit_of_start(limit, seed);
  return limit.bytes;
}

Bytes LongRun::confirmed(Limit limit) const {
  for (std::uint32_t seed = starts_; seed < (1 + confirming_rounds) * starts_; ++seed) {
    if (const Bytes raised = limit_of_start(limit, seed); raised > limit.bytes) return raised;
  }
  return limit.bytes;
}

std::optional<FailedAllocation> LongRun::death(Limit limit, std::uint32_t seed) const {
  std::vector<BatchScale> batches(run_.batches_in_a_step());
  BatchDraws draws(job_.batch, seed);
  ScalableRun::Replay replay(run_, limit, false);
  for (std::int64_t step = 1; step <= std::int64_t{starts_} * natural_steps_to_a_start; ++step) {
    std::ranges::generate(batches, [&] { return draws.next(); });
    if (replay.step(batches)) continue;
    TensorInfo tensor = describe(recording_, recording_.events[replay.failed_event()].operand);
    const Bytes tried = CachingAllocator(options_).tried_to_allocate(tensor.bytes);  // in the widest batch
    return FailedAllocation{std::move(tensor), phase_after(recording_, replay.failed_event()), tried,
                            replay.failed_event(), ceil_div(step * std::ssize(batches), job_.batch.accumulation)};
  }
  return std::nullopt;
}

LongRun::Deaths LongRun::deaths_under(Limit limit) const {
  std::vector<FailedAllocation> deaths;
  for (std::uint32_t seed = 0; seed < natural_runs; ++seed) {
    if (std::optional<FailedAllocation> failed = death(limit, seed)) deaths.push_back(std::move(*failed));
  }
  if (deaths.empty()) return {};
  std::ranges::stable_sort(deaths, {}, &FailedAllocation::step);
  // Each rank has a run of its own, and the first to die ends them all.
  const std::size_t median = natural_runs / 2 / static_cast<std::size_t>(job_.parallelism.processes());
  return {deaths[std::min(median, deaths.size() - 1)], median < deaths.size()};
}

}  // namespace memplan
