#pragma once

#include <string>
#include <vector>

#include "spec/job.h"

namespace memplan {

// One way in which a job lies outside what was measured.
struct Gap {
  std::string what;  // a library, or the kind of a trait
  std::string value;
  std::string why;
};

struct Evidence {
  bool measured = false;  // or else derived from the libraries' source
  std::string note;
  std::vector<Gap> gaps;
};

// Whether runs of this kind are among the measured ones, and if not, what sets this one apart.
Evidence evidence_for(const Job& job);

}  // namespace memplan
