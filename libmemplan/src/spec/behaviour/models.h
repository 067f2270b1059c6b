#pragma once

#include <string_view>

#include "spec/stack.h"

// What the forward passes of transformers' models do. Families changed one after another.
namespace memplan {

// These computed their loss in the logits' own dtype, until they took the shared one.
inline bool loss_stays_narrow(const Stack& stack, std::string_view model_type) {
  const bool early = model_type == "gpt2" || model_type == "opt" || model_type == "gpt_neox" || model_type == "falcon";
  return stack.transformers < Version{4, early ? 49 : 31};
}
inline bool returns_fp32_logits(const Stack& stack, std::string_view model_type, bool with_loss) {
  const bool late = model_type == "mistral" && with_loss;
  return !loss_stays_narrow(stack, model_type) && stack.transformers < Version{4, late ? 48 : 46};
}
inline bool loss_shifts_logits(const Stack& stack) { return stack.transformers < Version{4, 49}; }

// Every layer keeps cos and sin for all the positions that the model could take.
inline bool layers_keep_rotary_tables(const Stack& stack, std::string_view model_type) {
  if (model_type == "llama") return stack.transformers < Version{4, 41};
  if (model_type == "mistral") return stack.transformers < Version{4, 42};
  if (model_type == "qwen2") return stack.transformers < Version{4, 45};
  return model_type == "mixtral" && stack.transformers < Version{4, 48};
}
inline bool kept_rotary_tables_are_fp32(const Stack& stack) { return stack.transformers < Version{4, 31}; }
// Before, each layer made its own, in the dtype of its values and not of the embeddings.
inline bool layers_share_rotary_tables(const Stack& stack, std::string_view model_type) {
  if (model_type == "llama") return stack.transformers >= Version{4, 43};
  return stack.transformers >= Version{4, model_type == "qwen2" ? 45 : 48};
}

inline bool rms_norm_multiplies_narrow_input(const Stack& stack) { return stack.transformers < Version{4, 31}; }
inline bool eager_attention_clamps_scores(const Stack& stack) { return stack.transformers < Version{4, 31}; }

inline bool cache_copies_first_keys(const Stack& stack) { return stack.transformers >= Version{4, 56}; }
inline bool returns_cache_as_tuples(const Stack& stack) { return stack.transformers < Version{4, 48}; }

// Before, the decoder checkpointed each layer from outside, FSDP1's wrapper and all.
inline bool layers_checkpoint_themselves(const Stack& stack, std::string_view model_type) {
  for (const std::string_view late : {"falcon", "gemma2", "gemma3", "gpt2", "gpt_neox", "llama4", "mixtral", "opt",
                                      "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "qwen3_moe"}) {
    if (model_type.starts_with(late)) return stack.transformers >= Version{4, 53};
  }
  return stack.transformers >= Version{4, 52};
}

}  // namespace memplan
