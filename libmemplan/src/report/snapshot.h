#pragma once

#include <string>

#include "estimate/result.h"

namespace memplan::report {

// The reported card's predicted events, as torch.cuda.memory._dump_snapshot would write them on a card with room to
// spare. In place of a stack, each allocation has its tensor's name, shape, category and phase.
std::string snapshot_pickle(const Estimate& estimate);

}  // namespace memplan::report
