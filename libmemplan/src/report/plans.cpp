#include "report/plans.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "input/text.h"
#include "report/figures.h"
#include "report/result.h"

namespace memplan::report {
namespace {

constexpr std::array<std::string_view, 3> kind_words = {"same_model", "changes_model", "other_hardware"};
constexpr std::array<std::string_view, 3> kind_titles = {"trains the same model", "CHANGES WHAT IS TRAINED",
                                                         "needs other hardware"};

std::string cost_words(const Plan& plan) { return plan.costs.empty() ? "None." : join(plan.costs, " "); }

Value step_value(const StepCost& step, const StepCost& now) {
  return Value::Object{{"flops", std::round(step.flops)},
                       {"extra_flops", std::round(step.flops - now.flops)},
                       {"pcie_bytes", static_cast<Bytes>(std::min(step.pcie_bytes, 9e18))},
                       {"interconnect_bytes", static_cast<Bytes>(std::min(step.interconnect_bytes, 9e18))}};
}

std::string step_text(const StepCost& step, const StepCost& now) {
  const auto traffic = [](double after, double before) {
    const std::string text = fmt::format("{:.1f} GiB", after / GiB);
    return after == before ? text : fmt::format("{} (now {:.1f})", text, before / GiB);
  };
  return fmt::format("{:+.0f} % FLOPs, {} over PCIe, {} from other cards; for each card",
                     100 * (step.flops / now.flops - 1), traffic(step.pcie_bytes, now.pcie_bytes),
                     traffic(step.interconnect_bytes, now.interconnect_bytes));
}

std::string edit_text(const Edit& edit) {
  return edit.value.is_null() ? "remove " + edit.key : edit.key + '=' + value_text(edit.value);
}

}  // namespace

Value plans_value(const Plans& plans) {
  Value::Array items;
  for (const Plan& plan : plans.plans) {
    Value::Array edits;
    for (const Edit& edit : plan.edits) {
      edits.emplace_back(Value::Object{{"key", edit.key},
                                       {"value", edit.value},
                                       {"source", edit.source.empty() ? Value() : Value(edit.source)},
                                       {"line", edit.line == 0 ? Value() : Value(edit.line)}});
    }
    items.emplace_back(Value::Object{{"changes", plan.changes},
                                     {"kind", kind_words.at(static_cast<std::size_t>(plan.kind))},
                                     {"costs", cost_words(plan)},
                                     {"per_step", step_value(plan.step, plans.step_now)},
                                     {"edits", std::move(edits)},
                                     {"result", result_value(plan.result)}});
  }
  return Value::Object{{"schema", result_schema_version},
                       {"plans", std::move(items)},
                       {"obstacle", plans.obstacle.empty() ? Value() : Value(plans.obstacle)}};
}

std::string plans_text(const Plans& plans) {
  if (plans.plans.empty()) return paragraph("", "No plan fits. Nearest: " + plans.obstacle);
  if (plans.plans.front().edits.empty()) {
    return paragraph("", "Nothing needs to change. " + verdict_sentence(plans.plans.front().result));
  }
  std::string text;
  int number = 0;
  for (const Plan& plan : plans.plans) {
    std::vector<Row> edits;
    for (const Edit& edit : plan.edits) {
      edits.push_back({" ", edit_text(edit), edit.source.empty() ? "(not set yet)" : place(edit.source, edit.line)});
    }
    ++number;
    text += fmt::format("{}Plan {}: {}\n", number > 1 ? "\n" : "", number,
                        kind_titles.at(static_cast<std::size_t>(plan.kind)));
    text += table(edits, "<<<") + paragraph("  result:  ", verdict_sentence(plan.result));
    if (!plan.costs.empty()) text += paragraph("  cost:    ", cost_words(plan));
    text += paragraph("  a step:  ", step_text(plan.step, plans.step_now));
  }
  return text;
}

std::string best_plan_line(const Plans& plans) {
  if (plans.plans.empty()) return paragraph("Plan:     ", "none fits. " + plans.obstacle);
  const Plan& best = plans.plans.front();
  std::vector<std::string> edits;
  for (const Edit& edit : best.edits) edits.push_back(edit_text(edit));
  const std::string_view title = kind_titles.at(static_cast<std::size_t>(best.kind));
  // With no capacity given, nothing has kept the plan from moving the need to the host.
  constexpr Bytes ordinary_host = 32 * GiB;
  const Estimate& result = best.result;
  const bool host_unchecked = !result.resolved.job.hardware.host_memory && result.node_peak > ordinary_host;
  const std::string host = host_unchecked ? fmt::format("; {} GiB on the host", gib(result.node_peak)) : "";
  return printable(fmt::format("Plan:     {} ({}{})", join(edits, ", "), title, host)) + '\n';
}

}  // namespace memplan::report
