#pragma once

#include <functional>

#include "nn/module.h"

namespace memplan {

// Whether these are fused experts whose keys sort so: "down_proj" before "gate_proj", but "w1" before "w2".
bool reads_down_projection_first(const Module& module);

// Reads one tensor of the checkpoint to where the weights go.
using ReadTensor = std::function<Tensor(const Shape& shape)>;

// The parameter's data. Fused experts that the checkpoint holds one by one are read, stacked and joined, and so are
// never the file's own pages.
Tensor read_converted(const Parameter& parameter, const ReadTensor& read);

}  // namespace memplan
