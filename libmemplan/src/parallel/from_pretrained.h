#pragma once

#include <memory>

#include "nn/causal_lm.h"
#include "spec/job.h"

namespace memplan {

// With `mapped` it is given a device map, whatever the job says.
std::unique_ptr<CausalLm> from_pretrained(const Job& job, Process& process, bool mapped = false);

}  // namespace memplan
