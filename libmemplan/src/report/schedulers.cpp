#include "report/schedulers.h"

#include <fmt/core.h>

#include "report/figures.h"
#include "report/terminal.h"

namespace memplan::report {
namespace {

// Slurm's G and Kubernetes' Gi are both 2^30 bytes.
std::int64_t host_gib_to_request(const Estimate& estimate) { return ceil_div(estimate.host_recommended, GiB); }

// One line, whatever the text holds.
std::string comment(std::string_view text) { return "# " + printable(text) + '\n'; }

std::string request_comments(const Estimate& estimate) {
  std::string lines = comment(verdict_sentence(estimate));
  for (const Finding& finding : estimate.findings) {
    if (finding.severity == Severity::note) continue;
    lines += comment(fmt::format("{}: {} [{}]", word_for(finding.severity), finding.message, finding.id));
    for (const std::string& fix : fix_lines(finding)) lines += comment("  fix: " + fix);
  }
  if (const std::string site = site_summary(estimate.resolved.job.site); !site.empty()) {
    lines += comment("From the site profile: " + site + '.');
  }
  lines += comment(
      fmt::format("Each GPU must offer PyTorch {} GiB, margin included.", gib_or_more(estimate.gpu_recommended)));
  if (estimate.verdict == Verdict::fits && gpu_capacity(estimate) < estimate.gpu_recommended) {
    lines += comment("Every card from that size up fits. This smaller one does too, but check any other.");
  }
  return lines;
}

}  // namespace

std::string slurm_request(const Estimate& estimate) {
  return fmt::format(
      "{}#SBATCH --nodes={}\n#SBATCH --ntasks-per-node=1\n#SBATCH --gpus-per-node={}\n#SBATCH --mem={}G\n",
      request_comments(estimate), estimate.resolved.job.parallelism.machines, gpus_per_node(estimate),
      host_gib_to_request(estimate));
}

std::string kubernetes_request(const Estimate& estimate) {
  const Job& job = estimate.resolved.job;
  // A GPU's request must equal its limit.
  const std::string amounts = fmt::format("    memory: {}Gi\n    {}.com/gpu: {}\n", host_gib_to_request(estimate),
                                          job.hardware.card.rocm ? "amd" : "nvidia", gpus_per_node(estimate));
  return fmt::format("{0}# Pods: {1}, each with these resources.\nresources:\n  requests:\n{2}  limits:\n{2}",
                     request_comments(estimate), job.parallelism.machines, amounts);
}

}  // namespace memplan::report
