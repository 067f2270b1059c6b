#pragma once

#include <memory>

#include "parallel/distribution.h"

namespace memplan {

std::unique_ptr<Distribution> make_fsdp1(const Job& job, CausalLm& model);

}  // namespace memplan
