#pragma once

#include <cstdint>

#include "torch/tensor.h"

// Ops that pick, scatter or overwrite parts of a tensor. The in-place ones return the same bytes with a new history.

namespace memplan {

// The values of `topk` over the last axis. The indices live as long as the backward pass needs them.
Tensor top_k(const Tensor& x, std::int64_t k);
// `x.max(-1, keepdim=True).values`
Tensor row_maximum(const Tensor& x);
// `x.gather(-1, indices)`, with `k` indices a row.
Tensor gather(const Tensor& x, std::int64_t k);
// `full_like(model).scatter_(-1, indices, values)`
Tensor scatter(const Tensor& model, const Tensor& values);
Tensor repeat_interleave(const Tensor& x, int axis, std::int64_t times);
Tensor cumsum(const Tensor& x);
Tensor masked_fill(const Tensor& x, const Tensor& mask);
// `bounds` is 1 or 2.
Tensor clamp(const Tensor& x, int bounds);

Tensor masked_fill_in_place(const Tensor& x, const Tensor& mask);
Tensor add_in_place(const Tensor& x, const Tensor& other);
// `x *= constant`
Tensor scale_in_place(const Tensor& x);
// `x /= x.sum(-1, keepdim=True)`
Tensor normalize_in_place(const Tensor& x);
// `x.index_add_(0, rows, source)`
Tensor index_add_in_place(const Tensor& x, const Tensor& rows, const Tensor& source);
// `x[...] = source`, for a part of `x` that has the shape of `source`.
Tensor assign_part(const Tensor& x, const Tensor& source);

}  // namespace memplan
