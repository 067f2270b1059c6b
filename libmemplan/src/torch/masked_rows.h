#pragma once

#include <cstdint>

#include "torch/tensor.h"

// Ops on the rows of [batch, tokens, width] that a boolean mask of the tokens picks.

namespace memplan {

// `x.masked_scatter(mask[..., None], rows)`
Tensor scatter_masked_rows(const Tensor& x, const Tensor& rows);
// `x[mask]`, where it holds for `count` tokens.
Tensor take_masked_rows(const Tensor& x, std::int64_t count);
// `x[mask] = rows`. It returns the same bytes with a new history.
Tensor put_masked_rows(const Tensor& x, const Tensor& rows);
// The values of `x[mask[..., None].expand_as(x)]`, which takes three indices for each. Autograd does not see it.
Tensor select_masked_values(const Tensor& x, const Shape& rows);

}  // namespace memplan
