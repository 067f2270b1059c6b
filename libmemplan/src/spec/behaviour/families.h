#pragma once

#include <string_view>

#include "spec/stack.h"

// How releases of transformers lay out a family's own modules.
namespace memplan {

// The model makes one mask, and each sliding layer a narrower copy of it.
inline bool gemma_layers_cut_their_windows(const Stack& stack) { return stack.transformers < Version{4, 53}; }
inline bool family_skips_cache_in_training(const Stack& stack, std::string_view text_type) {
  return (text_type == "gemma2" || text_type == "gemma3_text") && stack.transformers < Version{5, 0};
}
// Eager attention applies a triangle of its own to the scores, before the model's mask.
inline bool gpt2_masks_scores_itself(const Stack& stack) { return stack.transformers < Version{5, 2}; }
// The wrapper has a loss of its own, which copies the fp32 logits of the tokens that are not padding.
inline bool gemma3_wrapper_has_own_loss(const Stack& stack) { return stack.transformers < Version{5, 17}; }
inline bool opt_has_own_eager_attention(const Stack& stack) { return stack.transformers < Version{4, 52}; }
inline bool opt_raises_scores_to_lowest(const Stack& stack) { return stack.transformers < Version{4, 49}; }
inline bool phi3_rotates_part_of_a_head(const Stack& stack) { return stack.transformers >= Version{4, 49}; }
inline bool neox_softmax_is_narrow(const Stack& stack) { return stack.transformers < Version{4, 49}; }
inline bool neox_head_is_embed_out(const Stack& stack) { return stack.transformers < Version{5, 14}; }
// bitsandbytes replaces nn.Linear itself and no subclass of it, so Falcon's weights stay as they are.
inline bool quantizer_skips_linear_subclasses(const Stack& stack) { return stack.transformers >= Version{5, 5}; }

}  // namespace memplan
