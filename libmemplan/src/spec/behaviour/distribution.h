#pragma once

#include "spec/stack.h"

// How Trainer and accelerate drive a model, and shard it.
namespace memplan {

inline bool accelerate_widens_outputs(const Stack& stack) { return stack.transformers >= Version{4, 30}; }
inline bool empties_cache_before_backward(const Stack& stack) {
  return stack.transformers >= Version{4, 41} && stack.transformers < Version{4, 42};
}
inline bool honours_sync_each_batch(const Stack& stack) {
  return stack.transformers < Version{4, 46, 2} || stack.transformers >= Version{5, 2};
}

inline bool skips_absent_default_layers(const Stack& stack) { return stack.accelerate >= Version{1, 16}; }

// FSDP1.
inline bool fsdp1_frees_frozen_units_in_backward(const Stack& stack) { return stack.torch >= Version{2, 1}; }
inline bool fsdp1_flattens_frozen_with_trained(const Stack& stack) { return stack.torch >= Version{2, 1}; }
inline bool fsdp1_upcasts_trained_shards(const Stack& stack) { return stack.accelerate >= Version{0, 30}; }
// PEFT's wrap policy, and the 4-bit storage dtype as that of mixed precision.
inline bool trainer_adapts_fsdp1_to_peft(const Stack& stack) { return stack.transformers >= Version{4, 39}; }

// FSDP2.
inline bool no_sync_reaches_fsdp2(const Stack& stack) { return stack.accelerate >= Version{1, 11}; }
inline bool fsdp2_upcasts_all_shards(const Stack& stack) { return stack.accelerate < Version{1, 13}; }
inline bool fsdp2_upcasts_before_sharding(const Stack& stack) { return stack.accelerate >= Version{1, 14}; }
inline bool fsdp2_splits_off_embeddings(const Stack& stack) { return stack.accelerate >= Version{1, 14}; }
// Before, FSDP2 was prepared like any model, with autocast and fp32 outputs.
inline bool fsdp2_goes_without_autocast(const Stack& stack) { return stack.accelerate >= Version{1, 8}; }
inline bool fsdp2_stays_gathered_after_recomputing(const Stack& stack) { return stack.torch >= Version{2, 10}; }
inline bool fsdp2_saves_only_shards(const Stack& stack) {
  return stack.accelerate >= Version{1, 6} && stack.accelerate < Version{1, 7};
}
inline bool fsdp2_casts_outputs(const Stack& stack) { return stack.accelerate < Version{1, 16}; }
inline bool fsdp2_shards_outside_checkpoints(const Stack& stack) { return stack.accelerate >= Version{1, 16}; }
inline bool fsdp2_checkpoints_parts_of_layers(const Stack& stack) {
  return stack.accelerate >= Version{1, 8} && stack.accelerate < Version{1, 15};
}
// The KV cache was a pytree, which FSDP2 takes apart and builds anew for each layer.
inline bool fsdp2_copies_cache(const Stack& stack) { return stack.transformers < Version{4, 56}; }
inline bool fsdp2_unties_weights(const Stack& stack) {
  return stack.accelerate >= Version{1, 14} && stack.accelerate < Version{1, 15};
}
inline bool fsdp2_broadcasts_4bit_models(const Stack& stack) { return stack.accelerate < Version{1, 14}; }
inline bool first_rank_drops_last_broadcast(const Stack& stack) { return stack.accelerate < Version{1, 16}; }
inline bool waiting_ranks_upcast_nothing(const Stack& stack) { return stack.accelerate >= Version{1, 16}; }
inline bool fsdp2_reshards_root(const Stack& stack) { return stack.torch >= Version{2, 8}; }
// A checkpoint's recomputation gets cast inputs too, and the root ends a unit whose last module was never called.
inline bool fsdp2_casts_for_recomputing(const Stack& stack) { return stack.torch >= Version{2, 13}; }
inline bool fsdp2_ends_unfinished_units(const Stack& stack) { return stack.torch >= Version{2, 13}; }
inline bool fsdp2_frees_buffer_before_copying_out(const Stack& stack) { return stack.torch >= Version{2, 15}; }
inline bool fsdp2_skips_gather_on_one_rank(const Stack& stack) { return stack.torch >= Version{2, 9}; }
inline bool fsdp2_compares_frozen_dtypes(const Stack& stack) { return stack.torch < Version{2, 8}; }
// Later ones ask a new optimizer for the keys to read from a sharded checkpoint, and it has none.
inline bool fsdp1_reads_sharded_optimizer(const Stack& stack) { return stack.accelerate < Version{1, 7}; }

}  // namespace memplan
