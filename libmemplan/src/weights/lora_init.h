#pragma once

#include <vector>

#include "nn/linear.h"
#include "spec/lora.h"

namespace memplan {

// PiSSA, OLoRA and LoftQ: replaces the layer's weight by what the adapter leaves of it. Returns the adapter's factors
// in fp32.
std::vector<Tensor> initialize_from_weight(Linear& layer, const Lora& lora, std::int64_t rank);

}  // namespace memplan
