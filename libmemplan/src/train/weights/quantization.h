#pragma once

#include "model/causal_lm.h"

namespace memplan {

// Whether the job's quantization applies to this parameter.
bool is_quantizable(const CausalLm& model, const Parameter& parameter);

// What transformers expects it to take on the card once loaded, scales aside.
Bytes expected_bytes(const CausalLm& model, const Parameter& parameter);

// Quantizes a dense weight that has just been read onto its card.
void quantize(Parameter& weight);

}  // namespace memplan
