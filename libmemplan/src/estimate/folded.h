#pragma once

#include <cstddef>

#include "base/bytes.h"
#include "memory/host_ledger.h"
#include "spec/job.h"

namespace memplan {

// An estimate's `peak_allocated` and nothing else, many times sooner if the model's layers are all alike. It then
// leaves out the remainders that the allocator does not split off, and so can be low by about 0.25 %.
Bytes folded_peak_allocated(const Job& job);

// What a job needs at the least, for ruling it out quickly.
struct RoughNeeds {
  PhaseBytes allocated{};  // on the fullest card
  PhaseBytes node{};       // on the first node's host
  bool crashes = false;
  std::size_t events = 0;  // walked to find out
};
RoughNeeds rough_needs(const Job& job);

// The job on a model cut to at most that many layers.
Job with_layers(Job job, int layers);

}  // namespace memplan
