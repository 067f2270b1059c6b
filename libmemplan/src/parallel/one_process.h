#pragma once

#include <memory>

#include "parallel/distribution.h"

// One process that sees several cards.
namespace memplan {

// For a model that a device map has put on other cards than the first: accelerate's `dispatch_model`.
std::unique_ptr<Distribution> make_dispatched(const Job& job, CausalLm& model);
// For one on the first card alone, which Trainer wraps in `nn.DataParallel`.
std::unique_ptr<Distribution> make_data_parallel(const Job& job, CausalLm& model);

}  // namespace memplan
