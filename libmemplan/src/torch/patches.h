#pragma once

#include <cstdint>

#include "torch/tensor.h"

// Ops on an image's patches, with its rows and columns as one axis.

namespace memplan {

// A convolution whose stride is its kernel, from [images, patches, values] to [images, channels, patches]. `weight` is
// [channels, values], and `bias` may be `None`. The pixels get no gradient.
Tensor convolve_patches(const Tensor& pixels, const Tensor& weight, const Tensor& bias);
// `avg_pool2d` of the last axis, down to `length`.
Tensor pool_patches(const Tensor& x, std::int64_t length);
// `F.unfold` of each of `images`, whose patches are the rows of `x`: `group` neighbours become one row.
Tensor unfold_patches(const Tensor& x, std::int64_t images, std::int64_t group);

}  // namespace memplan
