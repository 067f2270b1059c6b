#include "advice/plan/obstacle.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace memplan {
namespace {

std::string amount(Bytes bytes) {
  return bytes < GiB ? fmt::format("{} MiB", ceil_div(bytes, MiB))
                     : fmt::format("{:.1f} GiB", static_cast<double>(bytes) / GiB);
}

std::string lack(std::string_view what, Bytes spare, Bytes margin, Phase phase) {
  if (spare < 0) return fmt::format("{} is {} short in the {} phase.", what, amount(-spare), name_of(phase));
  return fmt::format("{} has only {} to spare in the {} phase, and needs {} to be safe.", what, amount(spare),
                     name_of(phase), amount(margin));
}

std::string largest_part(const CardUsage& card) {
  const auto largest = std::ranges::max_element(card.at_peak);
  const auto category = static_cast<Category>(largest - card.at_peak.begin());
  std::string name(category == Category::optimizer ? "optimizer state" : name_of(category));
  std::ranges::replace(name, '_', ' ');
  return fmt::format("The largest part of its peak is {} of {}.", amount(*largest), name);
}

std::string obstacle_in(const Estimate& estimate) {
  const Hardware& hardware = estimate.resolved.job.hardware;
  const auto crash = std::ranges::find_if(estimate.findings, [](const Finding& finding) {
    return finding.severity == Severity::error && !is_memory_failure(finding);
  });
  if (crash != estimate.findings.end()) return crash->message;

  const Bytes room = hardware.allocator_limit.value_or(hardware.gpu_memory.value_or(0) - estimate.outside_allocator);
  const Bytes gpu_spare = room - estimate.gpu.least_limit;
  const Bytes host_spare = hardware.host_memory.value_or(0) - estimate.node_peak;
  const bool host_lacks = hardware.host_memory && host_spare < estimate.host_margin;
  std::string host = host_lacks ? lack("The host", host_spare, estimate.host_margin, estimate.host.peak_phase) : "";
  const Bytes gpu_margin = estimate.gpu_roomy - estimate.outside_allocator - estimate.gpu.least_limit;
  if (host_lacks && gpu_spare >= gpu_margin) return host;
  return fmt::format("{} {}{}{}", lack("The fullest card", gpu_spare, gpu_margin, estimate.gpu.peak_phase),
                     largest_part(estimate.gpu), host_lacks ? " " : "", host);
}

}  // namespace

Plans no_plan(Plan nearest) { return {.obstacle = obstacle_in(nearest.result), .nearest = std::move(nearest)}; }

}  // namespace memplan
