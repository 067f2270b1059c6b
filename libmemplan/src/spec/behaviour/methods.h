#pragma once

#include "spec/stack.h"

// Optimizers, 8-bit weights, DoRA, and one process on several cards.
namespace memplan {

// bitsandbytes.
inline bool bnb_optimizers_run_on_host(const Stack& stack) { return stack.bitsandbytes >= Version{0, 50}; }
inline int bnb_state_block_size(const Stack& stack) { return stack.bitsandbytes >= Version{0, 44} ? 256 : 2048; }
// bitsandbytes quantized everything by rows and by columns, and kept the weights in the card's own tiles.
inline bool int8_product_is_tiled(const Stack& stack) { return stack.bitsandbytes < Version{0, 45}; }

// peft.
inline bool dora_multiplies_identity(const Stack& stack) { return stack.peft >= Version{0, 12}; }
inline bool dora_casts_adapter_weight(const Stack& stack) { return stack.peft >= Version{0, 19}; }
// It then runs in a function of its own, and the layer's input outlives dropout.
inline bool dora_is_a_variant(const Stack& stack) { return stack.peft >= Version{0, 16}; }
inline bool dora_reuses_base_result(const Stack& stack) { return stack.peft >= Version{0, 14}; }

// transformers. From 4.30 to 4.51, Trainer gave 32-bit state only to a class of optimizer that it no longer built.
inline bool embeddings_keep_32bit_state(const Stack& stack) {
  return stack.transformers < Version{4, 30} || stack.transformers >= Version{4, 52};
}
inline bool data_parallel_spares_4bit(const Stack& stack) { return stack.transformers >= Version{5, 6}; }
inline bool data_parallel_loses_autocast(const Stack& stack) { return stack.transformers >= Version{4, 30}; }
inline bool awq_replaces_bf16(const Stack& stack) { return stack.transformers >= Version{4, 52}; }
// Earlier releases of transformers refused a card without FP8.
inline bool dequantizes_fp8(const Stack& stack) { return stack.transformers >= Version{5, 0}; }

}  // namespace memplan
