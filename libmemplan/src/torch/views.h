#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "torch/tensor.h"

// Ops that change a tensor's geometry, and copy where PyTorch must. They take no offsets, which cost no memory.

namespace memplan {

// Also `view`, `flatten` and `squeeze`. One size may be -1.
Tensor reshape(const Tensor& x, Shape shape);
Tensor unsqueeze(const Tensor& x, int axis);
Tensor transpose(const Tensor& x, int first, int second);
Tensor expand(const Tensor& x, const Shape& shape);
// `x[..., a : a + length]`
Tensor slice(const Tensor& x, int axis, std::int64_t length);
// `x[..., i]`
Tensor select(const Tensor& x, int axis);
// Also `chunk`. Unlike slices, the parts share one gradient.
std::vector<Tensor> split(const Tensor& x, int axis, std::span<const std::int64_t> lengths);

Tensor contiguous(const Tensor& x);
Tensor clone(const Tensor& x);
Tensor cat(std::span<const Tensor> parts, int axis, const char* what = "cat");
Tensor cat(const Tensor& first, const Tensor& second, int axis, const char* what = "cat");
// `F.pad` of one axis, to a new length.
Tensor pad(const Tensor& x, int axis, std::int64_t length);

}  // namespace memplan
