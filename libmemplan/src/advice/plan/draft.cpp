#include "advice/plan/draft.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "advice/folded.h"
#include "base/errors.h"
#include "input/setting.h"

namespace memplan {
namespace {

constexpr int most_cures = 8;

template <class Visit>
void for_each_leaf(const Value& value, const std::string& path, const Visit& visit) {
  const auto* members = value.get<Value::Object>();
  if (members == nullptr) return visit(path, value);
  for (const auto& [key, member] : *members) for_each_leaf(member, path.empty() ? key : path + '.' + key, visit);
}

void merge_into(Value& target, const Value::Object& members) {
  for (const auto& [key, value] : members) {
    if (const auto* nested = value.get<Value::Object>()) {
      merge_into(target[key], *nested);
    } else {
      target[key] = value;
    }
  }
}

// A kept key covers each of its spellings, and all the keys inside it.
bool covers(const std::string& kept, const std::string& path) {
  const Setting* setting = meaning_of(kept).setting;
  return path == kept || path.starts_with(kept + '.') || (setting != nullptr && setting == meaning_of(path).setting);
}

bool is_memory_failure(const Finding& finding) { return finding.id == "gpu-oom" || finding.id == "host-oom"; }

// A crash's fix is most often harmless, but some turn on adapters or cut the rows.
PlanKind kind_of_cure(const Job& before, const Job& after) {
  const auto trained = [](const Job& job) {
    return std::tuple(job.lora.has_value(), job.lora && job.lora->dora, job.lora && job.lora->dropout > 0,
                      job.lora ? job.lora->targets : std::vector<std::string>{}, job.weights.quantization,
                      job.batch.length, job.optimizer.kind, job.optimizer.state_bits);
  };
  if (before.hardware.card.name != after.hardware.card.name) return PlanKind::other_hardware;
  return trained(before) == trained(after) ? PlanKind::same_model : PlanKind::changes_model;
}

std::string gib_text(Bytes bytes) { return fmt::format("{:.1f} GiB", static_cast<double>(bytes) / GiB); }

}  // namespace

Draft::Draft(const Request& request, const Catalog& catalog, const std::vector<std::string>& keep)
    : original_(&request), catalog_(&catalog), keep_(&keep), request_(request), resolved_(resolve(request, catalog)) {}

std::optional<Draft> Draft::with(const Change& change, PlanKind kind) const {
  bool allowed = true;
  for_each_leaf(change.settings, "", [&](const std::string& path, const Value&) {
    allowed = allowed && std::ranges::none_of(*keep_, [&](const std::string& kept) { return covers(kept, path); });
  });
  if (!allowed) return std::nullopt;
  Draft next = *this;
  try {
    next.request_.add_settings(change.settings, "plan");
    next.resolved_ = resolve(next.request_, *catalog_);
  } catch (const InputError&) {
    return std::nullopt;
  }
  merge_into(next.changes_, change.settings);
  if (!change.cost.empty()) next.costs_.push_back(change.cost);
  next.kind_ = std::max(kind_, kind);
  return next;
}

std::optional<Finding> Draft::first_crash() const {
  ResolvedJob shallow = resolved_;
  // Whether a map fits the cards depends on every layer.
  if (job().parallelism.visible_gpus == 1) shallow.job = with_layers(job(), 4);
  for (const Finding& finding : estimate(shallow).findings) {
    if (finding.severity == Severity::error && !is_memory_failure(finding)) return finding;
  }
  return std::nullopt;
}

Draft Draft::cured() const {
  Draft draft = *this;
  for (int cures = 0; cures < most_cures; ++cures) {
    const std::optional<Finding> crash = draft.first_crash();
    if (!crash || crash->fix.get<Value::Object>()->empty()) break;
    std::optional<Draft> next = draft.with({*crash->fix.get<Value::Object>(), "It cures the crash " + crash->id + "."});
    if (!next) break;
    next->kind_ = std::max(next->kind_, kind_of_cure(draft.job(), next->job()));
    draft = std::move(*next);
  }
  return draft;
}

Plan Draft::finish() const {
  Plan plan{.changes = original_->respelled(changes_), .kind = kind_, .costs = costs_};
  if (plan.changes.is_null()) plan.changes = Value::Object{};
  const std::vector<Provenance> given = resolve(*original_, *catalog_).given;
  for_each_leaf(plan.changes, "", [&](const std::string& path, const Value& value) {
    const auto known = std::ranges::find(given, path, &Provenance::spelling);
    plan.edits.push_back(known == given.end() ? Edit{path, value} : Edit{path, value, known->source, known->line});
  });
  Request changed = *original_;
  changed.add_settings(plan.changes, "plan");
  plan.result = estimate(resolve(changed, *catalog_));
  plan.step = step_cost(plan.result);
  return plan;
}

std::string obstacle_in(const Estimate& estimate) {
  const Hardware& hardware = estimate.resolved.job.hardware;
  const auto error = std::ranges::find(estimate.findings, Severity::error, &Finding::severity);
  if (error != estimate.findings.end() && !is_memory_failure(*error)) return error->message;
  const Bytes gpu_need = estimate.gpu.least_limit + estimate.gpu_margin;
  const Bytes gpu_room =
      hardware.allocator_limit.value_or(hardware.gpu_memory.value_or(0) - estimate.outside_allocator);
  const Bytes host_over = hardware.host_memory ? estimate.node_peak + estimate.host_margin - *hardware.host_memory : 0;
  if (host_over > 0 && gpu_need <= gpu_room) {
    return fmt::format("The host is {} short in the {} phase, with the margin.", gib_text(host_over),
                       name_of(estimate.host.peak_phase));
  }
  const CategoryBytes& parts = estimate.gpu.at_peak;
  const auto largest = std::ranges::max_element(parts);
  return fmt::format("Each card is {} short in the {} phase, with the margin; {} take {} of it.",
                     gib_text(std::max(gpu_need - gpu_room, Bytes{0})), name_of(estimate.gpu.peak_phase),
                     name_of(static_cast<Category>(largest - parts.begin())), gib_text(*largest));
}

}  // namespace memplan
