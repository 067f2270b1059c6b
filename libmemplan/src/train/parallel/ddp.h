#pragma once

#include <memory>

#include "train/parallel/distribution.h"

namespace memplan {

std::unique_ptr<Distribution> make_ddp(CausalLm& model);

}  // namespace memplan
