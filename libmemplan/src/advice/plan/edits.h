#pragma once

#include <string>
#include <vector>

#include "advice/plan/plan.h"

namespace memplan {

inline int cards_of(const Job& job) { return job.parallelism.processes() * job.parallelism.visible_gpus; }

// "4 x A40, with the same 192 GiB host"; empty if both jobs run on the same.
std::string hardware_words(const Job& before, const Job& after);

// Each of `changes`, which are in the request's own spelling, with the place to make it.
std::vector<Edit> edits_of(const Value& changes, const Request& request, const ResolvedJob& before, const Job& after);

}  // namespace memplan
