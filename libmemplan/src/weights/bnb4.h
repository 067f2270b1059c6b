#pragma once

#include "nn/module.h"

namespace memplan {

// Replaces a weight that lies on a card by bitsandbytes' 4-bit blocks and their scales.
void quantize_4bit(Parameter& weight);

}  // namespace memplan
