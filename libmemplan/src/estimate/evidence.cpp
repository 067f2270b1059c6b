#include "estimate/evidence.h"

#include <fmt/core.h>

#include "spec/measured.h"

namespace memplan {

Evidence evidence_for(const Job& job) {
  std::string unmeasured;
  for (const Trait& trait : traits_of(job)) {
    if (is_measured(trait) || unmeasured.find(trait.in_words) != std::string::npos) continue;
    unmeasured.append(unmeasured.empty() ? "" : ", ").append(trait.in_words);
  }
  if (!unmeasured.empty()) return {false, "Derived from the libraries' source; not measured: " + unmeasured + "."};
  std::string note =
      fmt::format("Runs of this kind were measured on {} with these library versions.",
                  job.hardware.card.compute_capability == 90 ? "Hopper cards" : "cards of this generation");
  if (job.parallelism.processes() > 1)
    note += " One rank ran, with the others simulated, so NCCL's share is estimated.";
  return {true, note};
}

}  // namespace memplan
