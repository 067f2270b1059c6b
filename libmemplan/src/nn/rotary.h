#pragma once

#include <cstdint>

#include "nn/module.h"

namespace memplan {

// A module that rotates queries and keys.
struct Rotating {
  // Set by a kernel library. It turns both in place.
  void (*rotary_kernel)(Tensor& query, Tensor& key, const Tensor& cos, const Tensor& sin) = nullptr;
};

// Sets `cos` and `sin` of `inputs`, in the dtype of its hidden states, for `rows` rows of positions.
void add_rotary_tables(Inputs& inputs, std::int64_t rows, std::int64_t width, bool keep_fp32 = false);

// Sets `cos` and `sin` from three tables, for time, height and width, of which each gives a section of a head.
void add_sectioned_rotary_tables(Inputs& inputs, std::int64_t width);

// `x` is [batch, heads, tokens, head size], unless its heads are on axis 2.
Tensor apply_rotary(const Tensor& x, const Inputs& inputs, int head_axis = 1);
// For the classes that can rotate a part of each head: they join it to the rest, even if that is empty.
Tensor apply_partial_rotary(const Tensor& x, const Inputs& inputs);
// Rotates a part of `query` and of `key`, in place. Unless `joins_in_turn`, both are rotated before either is joined.
void apply_partial_rotary(Tensor& query, Tensor& key, const Inputs& inputs, bool joins_in_turn = false);

}  // namespace memplan
