#pragma once

#include "torch/tensor.h"

namespace memplan {

Tensor embedding(const Tensor& weight, const Tensor& ids);
// `x[rows]`, for a vector of indices into the first axis.
Tensor index_rows(const Tensor& x, const Tensor& rows);

}  // namespace memplan
