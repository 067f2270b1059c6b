#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "nn/module.h"

namespace memplan {

// One tensor that an optimizer updates: a parameter, or this rank's part of one or of many.
struct Trained {
  Shape shape;
  DType dtype;
  Place place;
  ScopeId scope;
  bool decays = true;                // Trainer puts biases and norms in a group of their own
  bool is_embedding = false;         // Trainer keeps an 8-bit optimizer's state of these in 32 bits
  bool distributed = false;          // a DTensor
  const Parameter* whole = nullptr;  // null for a part of a flat tensor

  // A new tensor beside it, reported under its name.
  Tensor beside(Process& process, const Shape& other_shape, DType other_dtype, const char* what) const;
  Tensor like(Process& process, DType other_dtype, const char* what) const {
    return beside(process, shape, other_dtype, what);
  }
  Tensor like(Process& process, const char* what) const { return like(process, dtype, what); }
};

Trained as_trained(const Parameter& parameter);
// This rank's shard of it, under FSDP2.
Trained as_trained(const Parameter& parameter, const Tensor& shard);

std::string name_of(const Parameter& parameter);
// Whether one of these words, between spaces, is a part of its name.
bool name_has_any(const Parameter& parameter, std::string_view words);
// Axolotl's Muon leaves these to AdamW: the embedding, the head, and what is trained whole beside adapters.
bool axolotl_takes_for_embedding(const Parameter& parameter);

using TrainedGroup = std::vector<const Trained*>;

// Undoes Trainer's grouping, for an optimizer that makes none.
TrainedGroup in_model_order(TrainedGroup tensors);
// A `foreach` kernel takes tensors of one place and one dtype.
std::vector<TrainedGroup> group_by_place_and_dtype(const TrainedGroup& tensors);

}  // namespace memplan
