#pragma once

#include "spec/stack.h"

// What transformers' multimodal wrappers do with images.
namespace memplan {

// Older towers make masks over all of a batch's patches, and lie elsewhere in the model.
inline bool towers_are_modelled(const Stack& stack) { return stack.transformers >= Version{4, 57}; }
// `enable_input_require_grads` reaches a tower's patch embedding too, so a frozen tower gets a backward pass.
inline bool input_gradients_reach_towers(const Stack& stack) { return stack.transformers >= Version{5, 0}; }
// All that the tower returned lives until the language model is done.
inline bool wrappers_hold_tower_outputs(const Stack& stack) { return stack.transformers >= Version{5, 18}; }
// The projector's input is kept, and not that of every layer.
inline bool towers_keep_only_chosen_layer(const Stack& stack) { return stack.transformers >= Version{5, 23}; }
// It is then among the model's outputs, where before at most the merged features were.
inline bool wrappers_return_tower_outputs(const Stack& stack) { return stack.transformers >= Version{5, 24}; }

}  // namespace memplan
