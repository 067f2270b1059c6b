#pragma once

#include "nn/module.h"
#include "spec/job.h"

// Checkpoints in GPTQ, AWQ, FP8 and MXFP4.
namespace memplan {

// Loads a weight that stays packed, with its scales.
void load_packed(const Weights& settings, Parameter& weight, Place place);

// Reads a weight, or one expert's part of it, that from_pretrained dequantizes in `place`.
Tensor read_dequantized(const Job& job, const Parameter& weight, const Shape& shape, Place place);

}  // namespace memplan
