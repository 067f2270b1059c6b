#pragma once

#include "torch/tensor.h"

namespace memplan {

// `F.linear`: `weight` is [out, in], and `bias` may be `None`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const char* what = "output");
// `a @ b`, for a matrix `b` or for batches on both sides.
Tensor matmul(const Tensor& a, const Tensor& b, const char* what = "matmul");

}  // namespace memplan
