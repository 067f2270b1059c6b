#pragma once

#include "nn/causal_lm.h"
#include "spec/job.h"

namespace memplan {

// Whether this parameter is quantized once the model is loaded.
bool is_quantizable(const Job& job, const CausalLm& model, const Parameter& parameter);
// Whether the checkpoint holds it quantized, and loading undoes that.
bool is_dequantized_at_load(const Job& job, const CausalLm& model, const Parameter& parameter);

// What transformers expects it to take on the card once loaded, scales aside.
Bytes expected_bytes(const Job& job, const CausalLm& model, const Parameter& parameter);

// Raises the fault that Trainer has for the checkpoint's format, or throws Unsupported where quantized weights are not
// modelled.
void check_stored_format(const Job& job, CausalLm& model);

// Quantizes a dense weight that has just been read onto its card.
void quantize(const Weights& settings, Parameter& weight);
// Reads one that the checkpoint holds quantized.
void load_quantized(const Weights& settings, Parameter& weight, Place place);

// An attribute of the autograd context is no saved tensor: a checkpoint does not drop it, nor does the backward pass.
// This leaf, as a further input of the op on `input`, gets no gradient and lives just as long.
Tensor held_by_graph(const Tensor& attribute, const Tensor& input);

}  // namespace memplan
