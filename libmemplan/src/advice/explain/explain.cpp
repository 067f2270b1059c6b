#include "advice/explain/explain.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "advice/checks/check.h"
#include "advice/cures.h"
#include "advice/explain/failed_allocation.h"
#include "advice/explain/known_job.h"
#include "advice/plan/edits.h"
#include "base/errors.h"
#include "base/text.h"
#include "estimate/memory_findings.h"
#include "input/settings.h"

namespace memplan {
namespace {

// A check whose symptom is in the log.
struct Match {
  const Check* check = nullptr;
  bool predictable = true;
  std::string_view symptom{};
  std::size_t position = 0;
  const Finding* predicted = nullptr;  // what the job's own estimate says of it
};

const Finding* finding_with_id(const KnownJob* job, std::string_view id) {
  if (job == nullptr) return nullptr;
  const std::vector<Finding>& findings = job->estimate().findings;
  const auto found = std::ranges::find(findings, id, &Finding::id);
  return found != findings.end() ? &*found : nullptr;
}

std::vector<Match> matches_in(const Log& log, const KnownJob* job) {
  std::vector<Match> matches;
  for (const CheckGroup& group : check_groups()) {
    for (const Check& check : group.checks) {
      if (check.id == "gpu-oom") continue;  // its messages are read figure by figure
      Match match{.check = &check, .predictable = group.predicted, .predicted = finding_with_id(job, check.id)};
      for_each_word(check.symptoms, '\n', [&](std::string_view symptom) {
        if (!match.symptom.empty()) return;
        if (const std::optional<std::size_t> position = log.find(symptom)) {
          match.symptom = symptom;
          match.position = *position;
        }
      });
      if (!match.symptom.empty() && (match.predicted != nullptr || check.clue.empty() || log.find(check.clue)))
        matches.push_back(match);
    }
  }
  return matches;
}

bool is_host_kill(const Match& match) { return match.check->id == "host-oom"; }

// Launchers kill the other ranks once one has failed, so a kill beside an error is its consequence.
bool comes_last(const Match& match) { return is_host_kill(match) || match.check->severity != Severity::error; }

// What the job predicts comes first; then the earliest in the log; of two for the same words, the more specific.
void rank_matches(std::vector<Match>& matches) {
  if (std::ranges::any_of(matches, [](const Match& match) { return match.check->id == "cancelled-by-scheduler"; }))
    std::erase_if(matches, is_host_kill);
  std::vector<Match> predicted;
  std::ranges::copy_if(matches, std::back_inserter(predicted),
                       [](const Match& match) { return match.predicted != nullptr; });
  std::erase_if(matches, [&](const Match& match) {
    return match.predicted == nullptr && std::ranges::any_of(predicted, [&](const Match& other) {
             return match.position < other.position + other.symptom.size() &&
                    other.position < match.position + match.symptom.size();
           });
  });
  std::ranges::sort(matches, {}, [](const Match& match) {
    return std::tuple(match.check->severity != Severity::error, is_host_kill(match), match.predicted == nullptr,
                      match.position, match.check->clue.empty(), -std::ssize(match.symptom), match.check->id);
  });
}

std::string what_the_job_says(const Match& match, const KnownJob& job) {
  if (!match.predictable) return "";
  if (!is_host_kill(match))
    return " The job as given would not meet this, so the run's settings or versions may differ.";
  const Estimate& estimate = job.estimate();
  const std::optional<Bytes> capacity = job.job().hardware.host_memory;
  return fmt::format(
      " The job needs {} on each node, and most in the {} phase{}.", torch_size_text(estimate.node_peak),
      name_of(estimate.host.peak_phase),
      capacity
          ? fmt::format("; the node has {}, so look for a lower limit on the container, or for data held in memory",
                        torch_size_text(*capacity))
          : "");
}

Cause cause_of(const Match& match, const KnownJob* job) {
  if (match.predicted != nullptr) return {*match.predicted};
  const Check& check = *match.check;
  return {{std::string(check.id), check.severity,
           fmt::format("{} {}{}", check.trigger, check.cure, job != nullptr ? what_the_job_says(match, *job) : ""),
           std::string(match.symptom)}};
}

std::string summary_of(const std::vector<Cause>& causes, const Log& log, const KnownJob* job) {
  std::string summary = causes.empty() ? "Nothing in this log matches a failure that memplan knows."
                                       : fmt::format("{}: {}", causes.size() > 1 ? "Likeliest cause" : "Cause",
                                                     first_sentence(causes.front().finding.message));
  if (causes.empty() && job != nullptr) {
    const std::vector<Finding>& findings = job->estimate().findings;
    const auto error = std::ranges::find(findings, Severity::error, &Finding::severity);
    if (error != findings.end())
      summary += fmt::format(" The job as given would meet {}: see `memplan check`.", error->id);
  }
  if (log.is_cut())
    summary += fmt::format(" Only the log's first {} MiB and last {} MiB were read.", limits::log_head_bytes >> 20,
                           limits::log_tail_bytes >> 20);
  return summary;
}

// A job without a card is judged on the smallest that the log tells of.
Request on_card_of(const Log& log, Request request, const Catalog& catalog) {
  Bytes least = unlimited;
  for (const OomMessage& message : log.oom_messages()) least = std::min(least, message.capacity.value_or(unlimited));
  if (least >= MiB && least <= limits::bytes && !resolve(request, catalog).job.hardware.gpu_memory)
    request.add_layer(Value::Object{{"gpu_memory", least}}, {"the log"});
  return request;
}

}  // namespace

Explanation explain(const Log& log, const Request& request, const Catalog& catalog, std::string refusal) {
  std::optional<KnownJob> known;
  try {
    if (Settings(request).has("model")) known.emplace(on_card_of(log, request, catalog), catalog);
  } catch (const Unsupported& error) {
    refusal = error.what();
  }
  if (known) known->settle_fixes();
  const KnownJob* job = known ? &*known : nullptr;
  std::vector<Match> matches = matches_in(log, job);
  rank_matches(matches);

  Explanation explanation;
  std::vector<Cause>& causes = explanation.causes;
  std::ranges::transform(matches, std::back_inserter(causes),
                         [job](const Match& match) { return cause_of(match, job); });
  // A failed allocation goes after a crash that the job predicts, and before the rest.
  const auto later =
      std::ranges::find_if(matches, [](const Match& match) { return match.predicted == nullptr || comes_last(match); });
  const std::vector<Cause> failed = explain_failed_allocations(log.oom_messages(), job);
  causes.insert(causes.begin() + (later - matches.begin()), failed.begin(), failed.end());
  for (Cause& cause : causes) {
    Finding& finding = cause.finding;
    if (job != nullptr) {
      if (finding.edits.empty()) word_fix(finding, job->request(), catalog, job->estimate().resolved);
    } else if (!is_off(finding.fix)) {
      finding.fix = request.respelled(finding.fix);
      finding.edits = edits_of(finding.fix, request, {}, {});
    }
  }
  explanation.summary = summary_of(causes, log, job);
  if (!refusal.empty()) explanation.summary += " This is from the log alone, since the job is refused: " + refusal;
  return explanation;
}

}  // namespace memplan
