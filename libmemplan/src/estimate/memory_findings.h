#pragma once

#include <string>

#include "estimate/finding.h"
#include "memory/usage.h"
#include "spec/job.h"

namespace memplan {

// A size as PyTorch's out-of-memory message prints it: exactly 1 GiB reads "1024.00 MiB".
std::string torch_size_text(Bytes bytes);

Finding gpu_out_of_memory(const Job& job, int rank, const CardUsage& card, const FailedAllocation& failed);
Finding host_out_of_memory(const Job& job, Phase phase, Bytes node_peak, Bytes capacity);
// Says where a paged optimizer's state is counted.
Finding managed_memory_note(Bytes managed, Bytes room_on_card);

}  // namespace memplan
