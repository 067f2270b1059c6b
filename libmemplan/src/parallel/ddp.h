#pragma once

#include <memory>

#include "parallel/distribution.h"

namespace memplan {

std::unique_ptr<Distribution> make_ddp(CausalLm& model);

}  // namespace memplan
