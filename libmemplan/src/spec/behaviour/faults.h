#pragma once

#include "spec/architecture.h"
#include "spec/stack.h"

// In which releases a known failure happens, how they word it, and which release cures it.
namespace memplan {

// torch. From 2.3, is_bf16_supported counts emulation.
inline bool rejects_bf16_before_ampere(const Stack& stack) {
  return stack.torch < Version{2, 3} || stack.transformers < Version{4, 35};
}
inline bool fsdp1_has_first_wording(const Stack& stack) { return stack.torch < Version{2, 1}; }

// flash-attn.
inline bool flash2_trains_wide_heads_without_dropout(const Stack& stack) {
  return stack.flash_attn >= Version{2, 5, 5};
}

// bitsandbytes.
inline bool quantized_state_dict_resolves(const Stack& stack) { return stack.bitsandbytes >= Version{0, 50}; }
inline bool fsdp1_gathers_8bit_state(const Stack& stack) { return stack.bitsandbytes >= Version{0, 49, 2}; }

// accelerate.
inline bool fsdp2_leaves_integer_weights_whole(const Stack& stack) {
  return stack.accelerate >= Version{1, 14} && stack.torch >= Version{2, 7};
}

// It put a tied embedding in the last unit, and left the head, with the same weight, to the root.
inline bool fsdp2_splits_tied_weights(const Stack& stack) {
  return stack.accelerate >= Version{1, 14} && stack.accelerate < Version{1, 15} && stack.torch >= Version{2, 12};
}

// transformers. Trainer hands the count of a step's tokens to a forward that takes keyword arguments for its loss.
inline bool token_count_is_scalar_tensor(const Stack& stack, const Architecture& model) {
  if (stack.transformers >= Version{4, 50}) return stack.transformers < Version{4, 51};
  return model.family.has(Quirk::loss_takes_token_count, stack);
}

// trl. Before, it knew sharded QLoRA only by weights on the CPU, and the other ranks' may be on meta.
inline bool trl_sees_sharded_qlora_on_meta(const Stack& stack) { return stack.trl >= Version{0, 11, 4}; }

// Before, it wrapped the reference in FSDP1 with FSDP2's settings.
inline bool trl_shards_reference_with_fsdp2(const Stack& stack) { return stack.trl >= Version{0, 29}; }

// Trainer called the model itself, and not FSDP1's wrapper around it.
inline bool trainer_skips_fsdp1_root(const Stack& stack) { return stack.transformers == Version{4, 53, 0}; }
inline bool trainer_prepares_fsdp2(const Stack& stack) { return stack.transformers >= Version{4, 51}; }
// Trainer came to count a step's tokens, in a method whose name TRL's preference trainers had taken.
inline bool trl_misses_counting_of_tokens(const Stack& stack) {
  return stack.trl < Version{0, 12} && stack.transformers >= Version{4, 46};
}
inline bool trainer_passes_dataset_to_sampler(const Stack& stack) { return stack.transformers >= Version{4, 52}; }

}  // namespace memplan
