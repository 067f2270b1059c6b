#pragma once

#include "nn/module.h"
#include "spec/job.h"

namespace memplan {

// Replaces a weight that lies on a card by bitsandbytes' 4-bit blocks and their scales.
void quantize_4bit(const Weights& settings, Parameter& weight);

}  // namespace memplan
