#include "estimate/evidence.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "spec/measured.h"

namespace memplan {

Evidence evidence_for(const Job& job) {
  Evidence evidence;
  std::vector<std::string> in_words;
  const Stack& given = job.stack_as_given ? *job.stack_as_given : job.stack;
  for (const Library& library : libraries) {
    const Version version = given.*library.version;
    if (version == job.stack.*library.version) continue;
    const bool newer = version > job.stack.*library.version;
    evidence.gaps.push_back({std::string(library.name), to_text(version),
                             newer ? "newer than any known release" : "older than any known release"});
    in_words.push_back(fmt::format("{} {}", library.name, to_text(version)));
  }
  const auto has_gap = [&](std::string_view what) { return std::ranges::count(evidence.gaps, what, &Gap::what) > 0; };
  for (const Trait& trait : traits_of(job)) {
    if (is_measured(trait)) continue;
    const auto* const library = std::ranges::find(libraries, trait.kind, &Library::name);
    const bool is_library = library != libraries.end();
    if (is_library && has_gap(trait.kind)) continue;
    // A pair is worth naming only if each of the two was measured.
    if (trait.kind == together && (has_gap("transformers") || has_gap(trait.value.substr(0, trait.value.find(' ')))))
      continue;
    evidence.gaps.push_back({std::string(trait.kind), is_library ? to_text(given.*library->version) : trait.value,
                             trait.kind == together ? "not measured together" : "not measured"});
    in_words.push_back(trait.in_words);
  }
  evidence.measured = evidence.gaps.empty();
  if (!evidence.measured) {
    evidence.note = "Derived from the libraries' source; not measured: " + join(in_words, ", ") + ".";
    return evidence;
  }
  evidence.note = fmt::format("Runs of this kind were measured on {} with these library versions.",
                              job.hardware.card.compute_capability == 90 ? "Hopper cards" : "cards of this generation");
  if (job.parallelism.processes() > 1) evidence.note += " The ranks shared one card, so NCCL's share is estimated.";
  return evidence;
}

}  // namespace memplan
