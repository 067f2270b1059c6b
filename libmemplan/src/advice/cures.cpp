#include "advice/cures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "advice/estimate.h"
#include "advice/plan/draft.h"
#include "advice/plan/edits.h"
#include "advice/plan/obstacle.h"
#include "base/errors.h"
#include "base/work.h"
#include "estimate/memory_findings.h"
#include "estimate/room.h"
#include "input/setting.h"

namespace memplan {
namespace {

constexpr int most_rounds = 4;
constexpr std::int64_t shortest_rows = 16;

// Cures take about ten estimates, so a slow job would use these up for nothing.
std::int64_t stints_for(const Estimate& estimate) { return estimate.events <= 600'000 ? 10'000 : 0; }

bool has_finding(const std::vector<Finding>& findings, const std::string& id) {
  return std::ranges::count(findings, id, &Finding::id) > 0;
}

bool is_about_room(const Finding& finding) { return finding.id == "gpu-oom" || finding.id == "uneven-rows"; }

ResolvedJob with_changes(Request request, const Value& changes, const Catalog& catalog) {
  request.add_settings(changes, "fix");
  return resolve(request, catalog);
}

// Whatever the host says.
Estimate on_cards(ResolvedJob resolved, Replaying long_run) {
  resolved.job.hardware.host_memory.reset();
  return estimate(std::move(resolved), {.long_run = long_run});
}

bool cards_have_room(const Estimate& estimate) {
  return estimate.squeeze == Squeeze::none && !estimate.gpu.failed_allocation;
}

// Expandable segments may leave the card tight, and still be the difference between dying and running.
void settle_defragmenting(Finding& finding, const Estimate& before, const Request& request, const Catalog& catalog) {
  const Value fix = in_users_words(finding.fix, request, before.resolved);
  const Estimate after = on_cards(with_changes(request, fix, catalog), Replaying::always);
  if (after.gpu.failed_allocation || has_finding(after.findings, finding.id)) finding.fix = Value::Object{};
  if (cards_have_room(after)) {
    finding.message += " With expandable segments it fits.";
  } else if (!after.gpu.failed_allocation) {
    finding.message += fmt::format(" With expandable segments it needs {}, and is tight.",
                                   torch_size_text(after.gpu.least_limit + after.outside_allocator));
  }
}

enum class Depth : bool { shallow, whole };

// The fix as it must be to cure, or nothing.
std::optional<Value> replayed(const Finding& finding, Depth depth, const Estimate& before, const Request& request,
                              const Catalog& catalog) {
  Value fix = finding.fix;
  for (int round = 0; round < most_rounds; ++round) {
    ResolvedJob changed = with_changes(request, in_users_words(fix, request, before.resolved), catalog);
    const std::vector<Finding> after = depth == Depth::shallow
                                           ? quick_findings(std::move(changed))
                                           : estimate(std::move(changed), {.long_run = Replaying::never}).findings;
    const auto brought = std::ranges::find_if(after, [&](const Finding& other) {
      const bool is_crash = other.severity == Severity::error && !is_memory_failure(other);
      return other.id == finding.id || (is_crash && !has_finding(before.findings, other.id));
    });
    if (brought == after.end()) return fix;
    const Value tried = fix;
    merge_into(fix, *brought->fix.get<Value::Object>());
    if (fix == tried) break;
  }
  return std::nullopt;
}

void settle_fixes(Estimate& estimate, const Request& request, const Catalog& catalog, std::int64_t& stints) {
  std::optional<std::vector<Finding>> shallow;  // most jobs have no fix to replay
  for (Finding& finding : estimate.findings) {
    if (is_off(finding.fix)) continue;
    try {
      if (is_about_room(finding)) {
        if (!finishes_within(stints, [&] { settle_defragmenting(finding, estimate, request, catalog); })) {
          finding.fix = Value::Object{};
        }
      } else if (finding.id != "host-oom") {
        if (!shallow)
          shallow = can_be_shallower(estimate.resolved.job) ? quick_findings(estimate.resolved) : estimate.findings;
        const auto replay = [&](Depth depth) {
          finding.fix = replayed(finding, depth, estimate, request, catalog).value_or(Value::Object{});
        };
        // Few layers still show the crashes that a fix would bring.
        if (has_finding(*shallow, finding.id) || !finishes_within(stints, [&] { replay(Depth::whole); })) {
          replay(Depth::shallow);
        }
      }
      word_fix(finding, request, catalog, estimate.resolved);
    } catch (const InputError&) {
      finding.fix = Value::Object{};
    }
  }
}

void note_longest_rows(Estimate& estimate, const Request& request, const Catalog& catalog) {
  const Batch& batch = estimate.resolved.job.batch;
  if (estimate.verdict != Verdict::gpu_oom || knows_lengths(batch)) return;
  if (estimate.gpu.failed_allocation && estimate.gpu.failed_allocation->phase == Phase::load) return;
  const auto cut_at = [](std::int64_t length) { return Value(Value::Object{{"max_length", length}}); };
  const auto fits = [&](std::int64_t length, Replaying long_run) {
    try {
      ResolvedJob cut = with_changes(request, in_users_words(cut_at(length), request, estimate.resolved), catalog);
      const std::vector<RankWalk> walks = walk_ranks(cut.job);
      if (tensors_overflow(cut.job, walks)) return false;
      cut.job.hardware.host_memory.reset();
      return cards_have_room(estimate_from(std::move(cut), walks, {.long_run = long_run}));
    } catch (const InputError&) {
      return false;
    }
  };
  const std::int64_t least = round_up(batch.unscored + 1, shortest_rows);
  const auto step_at = [](std::int64_t length) { return round_up(length / 16, shortest_rows); };
  std::int64_t low = least;
  std::int64_t high = batch.unpadded_length;
  if (low >= high || !fits(low, Replaying::never)) return;
  while (high - low > step_at(low)) {
    const auto mean = static_cast<std::int64_t>(std::sqrt(static_cast<double>(low) * static_cast<double>(high)));
    const std::int64_t middle = std::max(mean / shortest_rows * shortest_rows, low + shortest_rows);
    (fits(middle, Replaying::never) ? low : high) = middle;
  }
  // From above, since a long run that passes takes far longer to replay than one that fails.
  while (low >= least && !fits(low, Replaying::if_it_may_fit)) low -= step_at(low);
  if (low < least) return;
  estimate.findings.push_back(
      {"shorter-rows-fit", Severity::note,
       fmt::format("The cards have room for rows of up to {} tokens; every row was taken to reach {}. If your data's "
                   "are no longer, give `row_lengths`.",
                   low, batch.unpadded_length),
       "", cut_at(low)});
  word_fix(estimate.findings.back(), request, catalog, estimate.resolved);
}

}  // namespace

void word_fix(Finding& finding, const Request& request, const Catalog& catalog, const ResolvedJob& resolved) {
  if (is_off(finding.fix)) return;
  finding.fix = in_users_words(finding.fix, request, resolved);
  finding.edits = edits_of(finding.fix, request, resolved, with_changes(request, finding.fix, catalog).job);
}

void settle_fixes(Estimate& estimate, const Request& request, const Catalog& catalog) {
  std::int64_t stints = stints_for(estimate);
  settle_fixes(estimate, request, catalog, stints);
}

std::int64_t add_cures(Estimate& estimate, const Request& request, const Catalog& catalog) {
  std::int64_t stints = stints_for(estimate);
  settle_fixes(estimate, request, catalog, stints);
  finishes_within(stints, [&] { note_longest_rows(estimate, request, catalog); });
  return stints_for(estimate) - stints;
}

}  // namespace memplan
