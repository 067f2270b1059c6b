#pragma once

#include "optim/trained.h"
#include "spec/optimizer.h"

namespace memplan {

// Muon's orthogonalization of a matrix, or of a stack of them, in bf16. The compiled forms are as they were traced.
Tensor orthogonalized(Process& process, const Trained& matrix, OptimizerImplementation implementation);

}  // namespace memplan
