#pragma once

#include <memory>

#include "parallel/distribution.h"

namespace memplan {

std::unique_ptr<Distribution> make_ddp(const Job& job, CausalLm& model);

}  // namespace memplan
