// Levers are pulled, the most help for the least harm first, until the job fits; then each that it can do without is
// let go. Forbidding in turn each lever of a plan found gives the others. All this runs on the folded walk, which is
// quick and never too high. The whole walk then checks the best, and what it refutes the search goes round.
#include "advice/plan/search.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "advice/folded.h"
#include "advice/overheads.h"
#include "base/errors.h"

namespace memplan {
namespace {

constexpr std::size_t most_searches_per_kind = 16;
constexpr int most_whole_walks = 40;
constexpr std::size_t most_events = 40'000'000;  // in the quick walks, which for some jobs cannot be folded
constexpr double impossible = std::numeric_limits<double>::infinity();

using Levels = std::vector<int>;  // how far each lever is pulled
using LeverSet = std::uint64_t;

// The kinds' harms, the worst kind first.
std::array<int, 3> harm_of(const Levels& levels) {
  std::array<int, 3> harm{};
  for (std::size_t i = 0; i < levels.size(); ++i) {
    if (levels[i] > 0) harm.at(2 - static_cast<std::size_t>(levers()[i].kind)) += levers()[i].harm + levels[i] - 1;
  }
  return harm;
}

double share_over(Bytes need, Bytes room) {
  return static_cast<double>(std::max(need - room, Bytes{0})) / static_cast<double>(std::max(room, MiB));
}

class Search {
 public:
  explicit Search(const Draft& start) : start_(start), by_harm_(levers().size()) {
    std::iota(by_harm_.begin(), by_harm_.end(), std::size_t{0});
    std::ranges::stable_sort(by_harm_, {}, [](std::size_t i) { return std::pair(levers()[i].kind, levers()[i].harm); });
  }

  Plans run(PlanKind worst_kind, std::size_t most_plans) {
    std::vector<Levels> best = candidates(worst_kind, most_plans);
    while (!std::ranges::all_of(best, [&](const Levels& levels) { return holds(levels); })) {
      if (whole_walks_ >= most_whole_walks) break;
      best = candidates(worst_kind, most_plans);
    }
    Plans found;
    for (const Levels& levels : best) {
      if (const std::optional<Plan>& plan = trials_.at(levels).plan) found.plans.push_back(*plan);
    }
    if (found.plans.empty()) found.obstacle = obstacle_in(nearest().finish().result);
    return found;
  }

 private:
  struct Trial {
    std::optional<Draft> draft;
    std::optional<double> excess;  // 0 if it fits, as far as is known
    std::optional<Plan> plan;
  };

  // Levers apply in order, so a draft is that without its last lever, and then that lever.
  Trial& trial(const Levels& levels) {
    if (const auto known = trials_.find(levels); known != trials_.end()) return known->second;
    const auto last = std::find_if(levels.rbegin(), levels.rend(), [](int level) { return level > 0; });
    if (last == levels.rend()) return trials_[levels] = {start_};
    const auto index = static_cast<std::size_t>(levels.rend() - last - 1);
    const std::optional<Draft>& before = trial(changed(levels, index, 0)).draft;
    const Lever& lever = levers()[index];
    const auto change =
        before ? lever.make({before->resolved(), before->job(), before->catalog(), *last}) : std::nullopt;
    return trials_[levels] = {before && change ? before->with(*change, lever.kind) : std::nullopt};
  }

  static Levels changed(Levels levels, std::size_t lever, int level) {
    levels[lever] = level;
    return levels;
  }

  double excess(const Levels& levels) {
    Trial& known = trial(levels);
    if (!known.excess)
      known.excess = known.draft && events_ < most_events ? quick_excess(known.draft->job()) : impossible;
    return *known.excess;
  }

  // Every phase counts, so that a lever which frees only one of two full phases is seen to help.
  double quick_excess(const Job& job) {
    RoughNeeds needs;
    try {
      needs = rough_needs(job);
    } catch (const InputError&) {
      return impossible;
    }
    events_ += needs.events;
    if (needs.crashes) return impossible;
    const Hardware& hardware = job.hardware;
    double total = 0;
    for (const Bytes allocated : needs.allocated) {
      total += hardware.allocator_limit ? share_over(allocated, *hardware.allocator_limit)
                                        : share_over(allocated + gpu_margin(job, allocated) + outside_allocator(job),
                                                     hardware.gpu_memory.value_or(0));
    }
    for (const Bytes node : needs.node) {
      if (hardware.host_memory)
        total += share_over(node + (hardware.allocator_limit ? 0 : host_margin(job, node)), *hardware.host_memory);
    }
    return total;
  }

  bool holds(const Levels& levels) {
    Trial& known = trial(levels);
    if (known.plan || !known.draft) return known.plan.has_value();
    ++whole_walks_;
    Plan plan = known.draft->finish();
    const Verdict verdict = plan.result.verdict;
    if (plan.result.has_room) {
      known.plan = std::move(plan);
    } else {
      known.excess = verdict == Verdict::will_crash ? impossible : std::numeric_limits<double>::min();
    }
    return known.plan.has_value();
  }

  int top_level(const Levels& levels, std::size_t lever) {
    int level = 0;
    while (level < levers()[lever].levels && trial(changed(levels, lever, level + 1)).draft) ++level;
    return level;
  }

  // The best lever to pull next, as far as it goes.
  std::optional<Levels> pull_one(const Levels& levels, LeverSet forbidden) {
    const double before = std::min(excess(levels), 1e6);
    std::optional<Levels> best;
    double best_worth = 0;
    for (const std::size_t lever : by_harm_) {
      if ((forbidden >> lever & 1U) != 0) continue;
      const int level = top_level(levels, lever);
      if (level <= levels[lever]) {
        // A lever that helped can come to hinder, as accumulation does once the gradients are what fills the card.
        if (level > 0 && excess(changed(levels, lever, 0)) < before) return changed(levels, lever, 0);
        continue;
      }
      Levels next = changed(levels, lever, level);
      const auto partner = static_cast<std::size_t>(
          std::ranges::find(levers(), levers()[lever].goes_with, &Lever::make) - levers().begin());
      if (partner < levers().size() && (forbidden >> partner & 1U) == 0) {
        if (const Levels both = changed(next, partner, top_level(next, partner));
            excess(next) > 0 && excess(both) < excess(next))
          next = both;
      }
      if (excess(next) == 0) return next;
      const double worth =
          (before - excess(next)) / (levers()[lever].harm + 20 * static_cast<int>(levers()[lever].kind));
      if (worth <= best_worth) continue;
      best_worth = worth;
      best = next;
    }
    return best;
  }

  Levels let_go(Levels levels) {
    for (bool eased = true; std::exchange(eased, false);) {
      for (auto lever = by_harm_.rbegin(); lever != by_harm_.rend(); ++lever) {
        for (int level = 0; level < levels[*lever]; ++level) {
          if (excess(changed(levels, *lever, level)) > 0) continue;
          levels[*lever] = level;
          eased = true;
        }
      }
    }
    return levels;
  }

  std::optional<Levels> find_one(LeverSet forbidden) {
    std::optional<Levels> levels = Levels(levers().size());
    while (levels && excess(*levels) > 0) levels = pull_one(*levels, forbidden);
    return levels ? std::optional(let_go(*levels)) : std::nullopt;
  }

  void find_of_kind(PlanKind kind, std::set<Levels>& found) {
    LeverSet worse = 0;
    for (std::size_t i = 0; i < levers().size(); ++i) worse |= LeverSet{levers()[i].kind > kind ? 1U : 0U} << i;
    std::vector<LeverSet> queue = {worse};
    for (std::size_t next = 0; next < std::min(queue.size(), most_searches_per_kind); ++next) {
      const std::optional<Levels> levels = find_one(queue[next]);
      if (!levels) continue;
      found.insert(*levels);
      for (auto lever = by_harm_.rbegin(); lever != by_harm_.rend(); ++lever) {
        const LeverSet more = queue[next] | LeverSet{1} << *lever;
        if ((*levels)[*lever] > 0 && std::ranges::find(queue, more) == queue.end()) queue.push_back(more);
      }
    }
  }

  std::vector<Levels> candidates(PlanKind worst_kind, std::size_t most_plans) {
    std::set<Levels> found;
    for (const PlanKind kind : {PlanKind::same_model, PlanKind::changes_model, PlanKind::other_hardware}) {
      if (kind <= worst_kind && found.size() < most_plans) find_of_kind(kind, found);
    }
    std::vector<Levels> best(found.begin(), found.end());
    std::ranges::stable_sort(best, {}, [](const Levels& levels) {
      const std::array<int, 3> harm = harm_of(levels);
      // On other hardware, training the same model comes before saving a size of card.
      return std::tuple(harm[0] > 0, harm[1] > 0, harm);
    });
    best.resize(std::min(best.size(), most_plans));
    return best;
  }

  const Draft& nearest() const {
    const Draft* best = &start_;
    double least = impossible;
    for (const auto& [levels, known] : trials_) {
      if (!known.draft || known.excess.value_or(impossible) >= least) continue;
      least = known.excess.value_or(impossible);
      best = &*known.draft;
    }
    return *best;
  }

  const Draft& start_;
  std::vector<std::size_t> by_harm_;
  std::map<Levels, Trial> trials_;
  std::size_t events_ = 0;
  int whole_walks_ = 0;
};

}  // namespace

Plans search_plans(const Draft& start, PlanKind worst_kind, std::size_t most_plans) {
  if (const std::optional<Finding> crash = start.first_crash()) return {.obstacle = crash->message};
  return Search(start).run(worst_kind, most_plans);
}

}  // namespace memplan
