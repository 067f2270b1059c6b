#include "estimate/assess.h"

#include <algorithm>
#include <compare>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "estimate/memory_findings.h"
#include "estimate/overheads.h"
#include "estimate/unknown_values.h"
#include "memory/card_ledger.h"
#include "memory/host_ledger.h"
#include "memory/stretch.h"
#include "memory/timeline.h"

namespace memplan {
namespace {

// A time in the run. Ranks pass through the same phases, though not with the same events.
struct Moment {
  int phases_begun = 0;
  std::size_t events_into_phase = 0;

  auto operator<=>(const Moment&) const = default;
};

Moment moment_before(const Recording& recording, std::size_t event) {
  Moment moment;
  for (std::size_t index = 0; index < std::min(event, recording.events.size()); ++index) {
    ++moment.events_into_phase;
    if (recording.events[index].kind == EventKind::phase) moment = {moment.phases_begun + 1, 0};
  }
  return moment;
}

struct Failure {
  Verdict verdict{};
  Finding finding;
};

Limit limit_of(const Job& job) {
  if (job.hardware.allocator_limit) return {*job.hardware.allocator_limit, true};
  if (job.hardware.gpu_memory) return {*job.hardware.gpu_memory - outside_allocator(job), false};
  return {};
}

class Assessment {
 public:
  Assessment(ResolvedJob resolved, const std::vector<RankWalk>& walks)
      : result_{.resolved = std::move(resolved)}, job_(result_.resolved.job), walks_(walks), limit_(limit_of(job_)) {}

  Estimate finish(Diagnose diagnose, const EstimateOptions& options) && {
    result_.parameters = walks_.front().walk.parameters;
    result_.outside_allocator = outside_allocator(job_);
    result_.evidence = evidence_for(job_);
    for (const RankWalk& rank : walks_) add_rank(rank);
    agree_on_limit();
    for (TimedFinding& timed : diagnose(result_, walks_)) add_finding(std::move(timed));
    choose_worst_card(options);
    add_gpu_failure();
    choose_worst_host();
    add_node();
    conclude();
    std::erase_if(result_.ranks, [](const RankUsage& rank) { return rank.kind.count == 0; });
    return std::move(result_);
  }

 private:
  // A reported card that has a ledger of its own.
  struct Replayed {
    CardLedger* ledger;
    std::size_t rank;
    std::size_t card;
  };

  CardUsage& card_of(const Replayed& entry) { return result_.ranks[entry.rank].cards[entry.card]; }
  bool is_reported(const RankKind& kind) const { return !job_.rank || *job_.rank == kind.rank; }
  const Recording& recording(std::size_t rank) const { return walks_[rank].walk.recording; }

  void add_rank(const RankWalk& rank) {
    RankUsage& usage = result_.ranks.emplace_back(RankUsage{rank.kind});
    Bytes reserved = 0;
    const std::vector<CardUsage>& first = result_.ranks.front().cards;
    const bool is_first = &rank == &walks_.front();
    if (!is_first && !job_.rank && same_on_cards(recording(0), rank.walk.recording)) {
      usage.cards = first;
    } else {
      for (int device = 0; device < rank.walk.recording.cards; ++device) {
        CardLedger& ledger = ledgers_.emplace_back(rank.walk.recording, device, job_.allocator, limit_);
        const CardUsage& card = usage.cards.emplace_back(ledger.usage(is_first ? nullptr : &first.front()));
        if (!is_reported(rank.kind)) continue;
        replayed_.push_back({&ledger, result_.ranks.size() - 1, usage.cards.size() - 1});
        if (is_tight(card, ledger) || hangs_on_data(card) || hangs_on_timing(card, rank.walk.recording)) tight_ = true;
      }
    }
    for (const CardUsage& card : usage.cards) reserved = std::max(reserved, card.peak_reserved);
    HostOverhead& overhead = overheads_.emplace_back(host_overhead(job_));
    // The allocator keeps its cache while managed pages can be evicted.
    if (job_.hardware.gpu_memory) {
      overhead.managed_room = std::max(*job_.hardware.gpu_memory - result_.outside_allocator - reserved, Bytes{0});
    }
    usage.host = host_usage(rank.walk.recording, overhead);
  }

  // More room can fail where less did not, so each card must also finish under the limit that the neediest one sets.
  void agree_on_limit() {
    for (Bytes common = 0, tried = -1; common != tried;) {
      for (const Replayed& entry : replayed_) common = std::max(common, card_of(entry).least_limit);
      tried = common;
      for (const Replayed& entry : replayed_) {
        CardUsage& card = card_of(entry);
        if (card.least_limit == common || card.peak_reserved <= common || !entry.ledger->failure_under(common))
          continue;
        common = card.least_limit = entry.ledger->limit_above(common, card);
      }
    }
  }

  // Success is not monotonic in the limit, so the run must also finish with the margin taken away.
  bool is_tight(const CardUsage& card, CardLedger& ledger) const {
    if (limit_.bytes == unlimited || card.failed_allocation) return false;
    const Bytes less_margin = limit_.bytes - gpu_margin(job_, card.least_limit);
    return less_margin < card.least_limit ||
           (less_margin < card.peak_reserved && ledger.failure_under(less_margin).has_value());
  }

  // DPO and KTO make tensors as large as a batch's completions, so which segments can be given back depends on the
  // data.
  bool hangs_on_data(const CardUsage& card) const {
    return job_.training.trainer.has_reference && !job_.allocator.expandable_segments && !card.failed_allocation &&
           card.peak_reserved > limit_.bytes - gpu_margin(job_, card.least_limit);
  }

  // The walk holds blocks back for as long as streams can. A card that keeps up with its host frees them at once, which
  // leaves other holes, and a job that fits only one way may fail on any day.
  bool hangs_on_timing(const CardUsage& card, const Recording& recording) const {
    if (card.failed_allocation || limit_.bytes / 5 * 4 > card.peak_reserved) return false;
    const std::optional<Recording> prompt = with_prompt_frees(recording);
    return prompt && CardLedger(*prompt, card.device, job_.allocator, limit_).failure_under(limit_.bytes).has_value();
  }

  void add_finding(TimedFinding timed) {
    if (timed.finding.severity == Severity::error) {
      failures_.insert(
          {moment_before(recording(timed.walk), timed.event), {Verdict::will_crash, std::move(timed.finding)}});
    } else {
      remarks_.push_back(std::move(timed.finding));
    }
  }

  void choose_worst_card(const EstimateOptions& options) {
    const auto need = [](const CardUsage& card) { return std::pair(card.least_limit, card.peak_allocated); };
    std::optional<std::size_t> worst;
    for (std::size_t rank = 0; rank < walks_.size(); ++rank) {
      if (!is_reported(walks_[rank].kind)) continue;
      for (const CardUsage& card : result_.ranks[rank].cards) {
        if (worst && need(card) <= need(result_.gpu)) continue;
        worst = rank;
        result_.gpu = card;
      }
    }
    if (!limit_.is_fraction) result_.gpu_margin = gpu_margin(job_, result_.gpu.least_limit);
    if (worst && options.timeline) {
      result_.gpu.timeline = timeline(recording(*worst), result_.gpu.device, job_.allocator, overheads_[*worst]);
    }
  }

  // The verdict is about the reported ranks' cards; another rank's failure is then a warning.
  void add_gpu_failure() {
    std::optional<Finding> elsewhere;
    bool failed = false;
    for (std::size_t rank = 0; rank < walks_.size(); ++rank) {
      for (const CardUsage& card : result_.ranks[rank].cards) {
        if (!card.failed_allocation) continue;
        Finding finding = gpu_out_of_memory(job_, walks_[rank].kind.rank, card, *card.failed_allocation);
        if (is_reported(walks_[rank].kind)) {
          failed = true;
          failures_.insert(
              {moment_before(recording(rank), card.failed_allocation->event), {Verdict::gpu_oom, std::move(finding)}});
        } else if (!elsewhere) {
          finding.severity = Severity::warning;
          elsewhere = std::move(finding);
        }
      }
    }
    if (elsewhere && !failed) remarks_.push_back(std::move(*elsewhere));
  }

  void choose_worst_host() {
    Bytes managed_room = unlimited;
    for (std::size_t rank = 0; rank < walks_.size(); ++rank) {
      if (!is_reported(walks_[rank].kind) || result_.ranks[rank].host.peak <= result_.host.peak) continue;
      result_.host = result_.ranks[rank].host;
      managed_room = overheads_[rank].managed_room;
    }
    if (result_.host.managed > 0) remarks_.push_back(managed_memory_note(result_.host.managed, managed_room));
  }

  // Ranks wait for each other between phases but not within one, so their peaks in a phase can coincide.
  void add_node() {
    PhaseBytes node{};
    result_.host_nccl = nccl_on_host(job_);
    node.fill(result_.host_nccl * job_.parallelism.processes_per_node());
    for (const RankUsage& rank : result_.ranks) {
      for (std::size_t phase = 0; phase < node.size(); ++phase) {
        node[phase] += rank.kind.on_first_node * rank.host.phase_peaks[phase];
      }
    }
    result_.node_peak = std::max(std::ranges::max(node), result_.host.peak + result_.host_nccl);
    result_.host_margin = host_margin(job_, result_.node_peak);
    if (!job_.hardware.host_memory) return;
    const Bytes capacity = *job_.hardware.host_memory;
    if (result_.node_peak + result_.host_margin > capacity && !limit_.is_fraction) tight_ = true;
    if (result_.node_peak > capacity) add_host_failure(node, capacity);
  }

  // The node fails when its first ranks outgrow what the others leave them.
  void add_host_failure(const PhaseBytes& node, Bytes capacity) {
    const RankUsage& first = result_.ranks.front();
    const int count = std::max(first.kind.on_first_node, 1);
    PhaseBytes allowed{};
    for (std::size_t phase = 0; phase < node.size(); ++phase) {
      allowed[phase] = (capacity - node[phase] + count * first.host.phase_peaks[phase]) / count;
    }
    const std::size_t event = first_event_over(recording(0), overheads_.front(), allowed).value_or(0);
    result_.host_fails_in = phase_after(recording(0), event);
    Finding finding = host_out_of_memory(job_, result_.host_fails_in, result_.node_peak, capacity);
    failures_.insert({moment_before(recording(0), event), {Verdict::host_oom, std::move(finding)}});
  }

  void conclude() {
    for (const Notice& notice : result_.resolved.notices) {
      result_.findings.push_back({notice.id, Severity::warning, notice.message});
    }
    for (auto& [moment, failure] : failures_) {
      const bool met_before = std::ranges::find(result_.findings, failure.finding.id, &Finding::id) !=
                              result_.findings.end();  // on another rank or card
      if (!met_before) result_.findings.push_back(std::move(failure.finding));
    }
    result_.findings.insert(result_.findings.end(), remarks_.begin(), remarks_.end());

    if (!failures_.empty()) {
      result_.verdict = failures_.begin()->second.verdict;
    } else if (limit_.bytes != unlimited) {
      result_.has_room = !tight_;
      const bool clear = !tight_ || limit_.is_fraction;  // a verdict on `allocator_limit` has no margin; a plan has
      const bool known = unknown_values(result_.resolved).empty() && !has_unknown_new_release(job_);
      result_.verdict = clear && known ? Verdict::fits : Verdict::tight;
    }
  }

  Estimate result_;
  const Job& job_;
  const std::vector<RankWalk>& walks_;
  Limit limit_;
  std::vector<HostOverhead> overheads_;  // one for each walk, as are result_.ranks
  std::deque<CardLedger> ledgers_;
  std::vector<Replayed> replayed_;
  std::multimap<Moment, Failure> failures_;
  std::vector<Finding> remarks_;
  bool tight_ = false;
};

}  // namespace

Estimate assess(ResolvedJob resolved, const std::vector<RankWalk>& walks, Diagnose diagnose,
                const EstimateOptions& options) {
  return Assessment(with_limit_within_card(std::move(resolved)), walks).finish(diagnose, options);
}

}  // namespace memplan
