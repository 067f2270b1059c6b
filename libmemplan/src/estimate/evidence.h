#pragma once

#include <string>

#include "spec/job.h"

namespace memplan {

struct Evidence {
  bool measured = false;  // or else derived from the libraries' source
  std::string note;
};

// Whether runs of this kind are among the measured ones, and if not, what sets this one apart.
Evidence evidence_for(const Job& job);

}  // namespace memplan
