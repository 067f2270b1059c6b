#pragma once

#include <cstdint>

#include "nn/module.h"

// Rotary positions as families write them that do not follow Llama.
namespace memplan {

// Sets `cos` and `sin` of `inputs` to tables half as wide as the rotated part of a head.
void add_half_tables(Inputs& inputs, const Tensor& embeddings, std::int64_t rows, std::int64_t width);
// Turns the pairs (first, second) by such tables, and joins the results.
Tensor rotate_pairs(const Tensor& first, const Tensor& second, const Tensor& cos, const Tensor& sin);

// One table of complex numbers, as [rows, tokens, width] four-byte integers: nothing that casts floats touches either.
Tensor complex_table(const Tensor& embeddings, std::int64_t rows, std::int64_t width);
// Rotates `query` and `key`, and rebinds both as Python does. `table` must broadcast to them.
void rotate_as_complex(Tensor& query, Tensor& key, const Tensor& table);

}  // namespace memplan
