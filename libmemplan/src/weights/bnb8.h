#pragma once

#include "nn/module.h"

namespace memplan {

// Replaces a weight that lies on a card by LLM.int8's rows and their scales.
void quantize_8bit(Parameter& weight);

}  // namespace memplan
