#pragma once

#include "spec/architecture.h"
#include "spec/hardware.h"
#include "spec/stack.h"

// Which attention kernels PyTorch has, and how transformers calls them.
namespace memplan {

// torch. PyPI's 2.9 and 2.10 have a cuDNN that is too old to be preferred.
inline bool sdpa_prefers_cudnn(const Stack& stack, const Card& card) {
  const int major = card.compute_capability / 10;
  return stack.torch >= Version{2, 11} && !card.rocm && (major == 9 || major == 10);
}
inline bool sdpa_flash_is_first_generation(const Stack& stack) { return stack.torch < Version{2, 2}; }
inline bool sdpa_flash_trains_widest_heads_on_small_cards(const Stack& stack) { return stack.torch >= Version{2, 3}; }
inline bool sdpa_efficient_takes_masks(const Stack& stack) { return stack.torch >= Version{2, 1}; }
inline bool sdpa_efficient_shares_heads(const Stack& stack) { return stack.torch >= Version{2, 14}; }
inline bool sdpa_efficient_pads_mask_for_each_head(const Stack& stack) { return stack.torch < Version{2, 2}; }
inline bool sdpa_efficient_scratch_is_quadratic(const Stack& stack) {
  return stack.torch >= Version{2, 1} && stack.torch < Version{2, 4};
}
inline bool sdpa_math_computes_in_fp32(const Stack& stack) { return stack.torch >= Version{2, 5}; }
inline bool rocm_has_sdpa_flash(const Stack& stack) { return stack.torch >= Version{2, 3}; }
inline bool rocm_has_sdpa_efficient(const Stack& stack) { return stack.torch >= Version{2, 4}; }

// transformers: the inputs of the kernels.
inline bool sdpa_is_given_shared_heads(const Stack& stack) {
  return stack.transformers >= Version{4, 54} && stack.torch >= Version{2, 5};
}
inline bool sdpa_inputs_are_made_contiguous(const Stack& stack, bool masked) {
  if (stack.transformers < Version{4, 36, 1}) return false;
  return stack.transformers < Version{4, 56} && (masked || stack.transformers >= Version{4, 48});
}
inline bool flash_splits_rows_by_position_ids(const Stack& stack) { return stack.transformers >= Version{4, 44}; }

// transformers: masks.
inline bool masks_are_boolean(const Stack& stack) { return stack.transformers >= Version{4, 53}; }
inline bool masks_are_filled_in_place(const Stack& stack) { return stack.transformers >= Version{4, 38}; }
inline bool sdpa_always_gets_mask(const Stack& stack, const Architecture& model) {
  return model.family.has(Quirk::sdpa_always_gets_mask, stack) ||
         model.family.has(Quirk::sliding_layers_copy_mask, stack);
}
inline bool sdpa_mask_honours_window(const Stack& stack) { return stack.transformers >= Version{4, 40}; }
inline bool position_ids_make_mask(const Stack& stack) {
  return stack.transformers >= Version{4, 53, 1} && stack.torch >= Version{2, 6};
}
inline bool lone_sequence_needs_no_mask(const Stack& stack) { return stack.transformers >= Version{5, 0}; }

}  // namespace memplan
