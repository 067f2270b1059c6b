#pragma once

#include <string_view>

#include "spec/architecture.h"
#include "spec/stack.h"

// What the libraries do with a setting that is not given, and which settings they read at all.
namespace memplan {

// transformers: from_pretrained.
inline bool loads_checkpoint_dtype_by_default(const Stack& stack) { return stack.transformers >= Version{5, 0}; }
inline bool takes_attn_implementation(const Stack& stack) { return stack.transformers >= Version{4, 36}; }
// A wrapper has none if its language model never had it.
inline bool family_has_sdpa(const Stack& stack, const Architecture& model) {
  return !model.text_family.sdpa.empty() && model.family.sdpa.contains(stack.transformers);
}
inline bool sdpa_by_default(const Stack& stack, const Architecture& model) {
  return family_has_sdpa(stack, model) && !model.family.has(Quirk::eager_by_default, stack) &&
         stack.torch >= Version{2, 1, 1};
}
inline bool hub_kernels_by_default(const Stack& stack) { return stack.transformers >= Version{5, 25}; }
inline bool flash_attn_is_first_generation(const Stack& stack) { return stack.flash_attn < Version{2, 0}; }

// transformers: Trainer and TrainingArguments.
inline std::string_view default_optim(const Stack& stack) {
  if (stack.transformers < Version{4, 32}) return "adamw_hf";
  return stack.transformers >= Version{4, 54} && stack.torch >= Version{2, 8} ? "adamw_torch_fused" : "adamw_torch";
}
inline bool takes_activation_checkpointing(const Stack& stack) { return stack.transformers >= Version{5, 23}; }
inline bool takes_use_reentrant(const Stack& stack) { return stack.transformers >= Version{4, 35}; }
inline bool reentrant_by_default(const Stack& stack) { return stack.transformers < Version{5, 0}; }
inline bool trainer_turns_cache_off(const Stack& stack) { return stack.transformers >= Version{5, 0}; }
inline bool models_skip_cache_in_training(const Stack& stack) {
  return stack.transformers >= Version{4, 44} && stack.transformers < Version{4, 45};
}
inline bool rejects_double_checkpointing(const Stack& stack) { return stack.transformers >= Version{4, 33}; }
inline bool rejects_save_only_model_with_best_model(const Stack& stack) { return stack.transformers >= Version{4, 38}; }
inline bool rejects_save_only_model_with_sharded_state(const Stack& stack) {
  return stack.transformers >= Version{4, 50};
}

// transformers: `fsdp` and `fsdp_config`.
inline bool trainer_wraps_fsdp_itself(const Stack& stack) { return stack.transformers < Version{4, 30}; }
inline bool arguments_sync_module_states_by_default(const Stack& stack) { return stack.transformers >= Version{4, 32}; }
inline bool arguments_use_orig_params_by_default(const Stack& stack) { return stack.transformers >= Version{4, 36}; }
inline bool arguments_overwrite_ram_efficient(const Stack& stack) { return stack.transformers >= Version{4, 41}; }
// TrainingArguments used to set accelerate's environment variables, ACCELERATE_USE_FSDP among them.
inline bool arguments_build_fsdp_plugin(const Stack& stack) { return stack.transformers >= Version{5, 0}; }
// The strategy in `fsdp` is passed as `reshard_after_forward`, which FSDP2 reads and FSDP1 does not. Before, it was
// the other way round, and FSDP2 did not reshard by default.
inline bool arguments_pass_strategy_as_reshard(const Stack& stack) { return stack.transformers >= Version{5, 4}; }
// `fsdp` is only a switch, `fsdp_config` holds everything, and FSDP2 with wrapping by layer is the default.
inline bool fsdp_config_holds_everything(const Stack& stack) { return stack.transformers >= Version{5, 10}; }
inline bool has_ram_efficient_loading(const Stack& stack) { return stack.transformers >= Version{4, 32}; }
inline bool ram_efficient_loading_needs_variable(const Stack& stack) { return stack.transformers >= Version{4, 35}; }

// accelerate.
inline bool launcher_has_ram_efficient_loading(const Stack& stack) { return stack.accelerate >= Version{0, 24}; }
inline bool launcher_uses_orig_params_by_default(const Stack& stack) { return stack.accelerate >= Version{0, 25}; }
inline bool plugin_limits_all_gathers_by_default(const Stack& stack) { return stack.accelerate >= Version{0, 26}; }
inline bool launcher_reads_backward_prefetch_policy(const Stack& stack) { return stack.accelerate < Version{1, 0}; }
inline bool launch_options_override_config(const Stack& stack) { return stack.accelerate >= Version{1, 5}; }
inline bool accelerate_has_fsdp2(const Stack& stack) { return stack.accelerate >= Version{1, 6}; }
inline bool torch_has_fsdp2(const Stack& stack) {
  return stack.torch >= (stack.accelerate < Version{1, 7} ? Version{2, 5, 1} : Version{2, 6});
}
inline bool rejects_device_map_when_distributed(const Stack& stack) { return stack.accelerate >= Version{0, 22}; }

// DeepSpeed.
inline bool deepspeed_pins_by_default(const Stack& stack) { return stack.deepspeed >= Version{0, 19, 5}; }

// trl.
inline bool trl_bf16_by_default(const Stack& stack) { return stack.trl >= Version{0, 19}; }
inline bool trl_checkpoints_by_default(const Stack& stack) { return stack.trl >= Version{0, 22}; }
inline bool trl_non_reentrant_by_default(const Stack& stack) { return stack.trl >= Version{0, 27}; }
inline bool trl_loads_checkpoint_dtype(const Stack& stack) {
  return stack.trl >= Version{0, 26} && stack.trl < Version{0, 27};
}
inline bool trl_loads_float32(const Stack& stack) { return stack.trl >= Version{0, 27}; }
inline bool trl_dequantizes_checkpoints(const Stack& stack) { return stack.trl >= Version{1, 20}; }
inline bool scripts_leave_loading_to_trainers(const Stack& stack) { return stack.trl >= Version{1, 9}; }
inline bool trl_maps_devices_by_default(const Stack& stack) { return stack.trl >= Version{0, 26}; }
inline bool trl_stores_4bit_in_model_dtype(const Stack& stack) {
  return stack.trl >= Version{0, 10} && stack.trl < Version{0, 26};
}
inline bool trl_rejects_peft_model_and_config(const Stack& stack) { return stack.trl >= Version{0, 27}; }
inline bool sft_packs_bins(const Stack& stack) { return stack.trl >= Version{0, 19}; }
inline bool sft_turns_cache_off(const Stack& stack) { return stack.trl >= Version{0, 22}; }
inline bool sft_has_chunked_loss(const Stack& stack) { return stack.trl >= Version{1, 4}; }
inline bool sft_chunks_loss_by_default(const Stack& stack) { return stack.trl >= Version{1, 7}; }
inline int default_preference_length(const Stack& stack) { return stack.trl >= Version{0, 14} ? 1024 : 512; }

}  // namespace memplan
