#pragma once

#include "torch/tensor.h"

namespace memplan {

// Sums a broadcast gradient back to `shape`, with the scratch that the kernel takes. Autograd does not see it.
Tensor sum_to(const Tensor& x, const Shape& shape);

// These keep the axis, with size 1.
Tensor sum(const Tensor& x, int axis, DType dtype);
Tensor sum(const Tensor& x, int axis);
Tensor mean(const Tensor& x, int axis);
Tensor sum_all(const Tensor& x);

// Over the last axis. Without a dtype, autocast makes them fp32.
Tensor softmax(const Tensor& x);
Tensor softmax(const Tensor& x, DType dtype);
Tensor log_softmax(const Tensor& x);
Tensor log_softmax(const Tensor& x, DType dtype);

// Both reduce to a scalar.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets);
Tensor cross_entropy(const Tensor& logits, const Tensor& targets);

}  // namespace memplan
