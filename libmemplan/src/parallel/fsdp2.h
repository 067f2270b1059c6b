#pragma once

#include <memory>

#include "parallel/distribution.h"

namespace memplan {

std::unique_ptr<Distribution> make_fsdp2(const Job& job, CausalLm& model);

}  // namespace memplan
