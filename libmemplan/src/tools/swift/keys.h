#pragma once

#include <array>
#include <string_view>

#include "input/recipes/tool.h"

// Every field of ms-swift 4.6's SftArguments and RLHFArguments, but those of TrainingArguments that memplan lists
// itself.
namespace memplan::swift_keys {

// clang-format off
inline constexpr std::array spellings = std::to_array<Spelling>({
    {"torch_dtype", "dtype"},
    {"experts_impl", "experts_implementation"},
});

inline constexpr std::string_view shared =
    "model per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps bf16 fp16 tf32 optim "
    "optim_args weight_decay max_grad_norm use_liger_kernel label_smoothing_factor group_by_length "
    "train_sampling_strategy eval_accumulation_steps prediction_loss_only save_strategy save_only_model "
    "load_best_model_at_end ddp_find_unused_parameters ddp_bucket_cap_mb dataloader_num_workers "
    "dataloader_prefetch_factor dataloader_persistent_workers dataloader_pin_memory bnb_4bit_compute_dtype "
    "bnb_4bit_quant_storage bnb_4bit_use_double_quant cpo_alpha";

inline constexpr std::string_view interpreted =
    "rlhf_type task_type num_labels tuner_type train_type lora_rank lora_dropout lora_dtype target_modules target_regex "
    "target_parameters modules_to_save use_dora init_weights freeze_vit freeze_aligner freeze_llm freeze_parameters "
    "freeze_parameters_regex freeze_parameters_ratio trainable_parameters trainable_parameters_regex quant_method "
    "quant_bits attn_impl max_length packing packing_length padding_free train_dataloader_shuffle use_logits_to_keep "
    "loss_scale is_binary_loss_scale enable_dft_loss enable_channel_loss loss_type router_aux_loss_coef "
    "gradient_checkpointing gradient_checkpointing_kwargs vit_gradient_checkpointing accelerator_config device_map "
    "eval_strategy evaluation_strategy eval_on_start split_dataset_ratio val_dataset cached_val_dataset streaming "
    "resume_from_checkpoint resume_only_model callbacks deepspeed fsdp max_pixels model_kwargs max_model_len "
    "rope_scaling ref_model external_plugins custom_register_path global_world_size liger_kernel_config ENV.*";

inline constexpr std::array others = std::to_array<OtherKeys>({
    {Effect::harmless, "",
     // The model, its template and its data.
     "model_type model_revision problem_type local_repo_path init_strategy use_hf enable_npu_model_patch "
     "ignore_args_error check_model template system truncation_strategy agent_template norm_bbox use_chat_template "
     "padding_side template_backend response_prefix enable_thinking preserve_thinking add_non_thinking_prefix "
     "disable_ignore_empty_think dataset load_from_cache_file dataset_shuffle val_dataset_shuffle interleave_prob "
     "stopping_strategy shuffle_buffer_size download_mode columns strict disable_auto_column_mapping model_name "
     "model_author custom_dataset_info decision_* lazy_tokenize packing_num_proc packing_strategy cached_dataset "
     "load_data_args "
     // Logging, saving and learning rates. Trainer's own `do_eval`, `use_cache` and `fsdp_config` are overwritten.
     "swanlab_* add_version create_checkpoint_symlink safe_serialization max_shard_size acc_strategy max_epochs "
     "early_stop_interval vit_lr aligner_lr lorap_lr_ratio do_eval use_cache fsdp_config "
     // Constants of what is refused by its switch.
     "hqq_axis lora_ga_* fourier_* boft_* vera_* adapter_act adapter_length adalora_* llamapro_* reft_* galore_* "
     "lisa_step_interval mrl_dims eval_dataset_args eval_limit eval_generation_config extra_eval_args ray_exp_name "
     "device_groups rpo_alpha ref_model_type ref_model_revision "
     // Generating, which only the refused trainers and evaluations do.
     "max_new_tokens temperature top_k top_p min_p repetition_penalty num_beams stream stop_words logprobs top_logprobs "
     "structured_outputs_regex ds3_gather_for_generation beta max_completion_length response_length reward_adapters "
     "reward_model_type reward_model_revision reward_model_plugin reward_template reward_funcs teacher_* "
     "offload_teacher_model num_ppo_epochs whiten_rewards kl_coef cliprange cliprange_value vf_coef gamma lam "
     "num_mini_batches local_rollout_forward_batch_size num_sample_generations missing_eos_penalty num_generations "
     "num_generations_eval num_iterations sft_alpha lmbda seq_kd gkd_logits_topk use_vllm vllm_* "
     "enable_flattened_weight_sync async_generate sleep_level move_model_batches offload_optimizer offload_model "
     "generation_batch_size steps_per_generation cosine_* repetition_n_grams repetition_max_penalty chord_* "
     "sync_ref_model multi_turn_scheduler max_turns completion_length_limit_scope use_gym_env gym_env dynamic_sample "
     "max_resample_times overlong_filter soft_max_length soft_cache_length log_entropy tau_pos tau_neg "
     "advantage_estimator advantage_reweight kl_in_reward rlsd_* sdar_* real_tau fipo_* rollout_importance_* "
     "log_rollout_offpolicy_metrics off_policy_sequence_mask_delta "
     // What a run adds to its args.json.
     "swift_version ckpt_dir rank local_world_size model_suffix model_info model_meta model_dir template_meta hub "
     "training_args _val_dataset_exists _teacher_use_disable_adapter"},
    {Effect::noted, "an adapter that is resumed is taken to have this job's rank and targets", "adapters"},
    {Effect::refused, "Unsloth under ms-swift", "tuner_backend", "peft"},
    {Effect::refused, "ms-swift's own LoRA layers", "use_swift_lora"},
    {Effect::refused, "taking settings from a checkpoint (give its args.json)", "load_args"},
    {Effect::refused, "resizing the vocabulary", "new_special_tokens"},
    {Effect::refused, "ms-swift's sequence parallelism", "sequence_parallel_size", "1"},
    {Effect::refused, "DeepSpeed's tensor parallelism", "deepspeed_autotp_size", "1"},
    {Effect::refused, "splitting the work under ms-swift", "parallelism_config"},
    {Effect::refused, "ZeRO++", "zero_hpz_partition_size", "1"},
    {Effect::refused, "this optimizer", "optimizer", "default lorap multimodal"},
    {Effect::refused, "GaLore", "use_galore"},
    {Effect::refused, "LISA", "lisa_activated_layers"},
    {Effect::refused, "DLRover's checkpoints in shared memory", "use_flash_ckpt"},
    {Effect::refused, "Ray", "use_ray"},
    {Effect::refused, "generation during evaluation", "eval_use_evalscope eval_dataset"},
    {Effect::refused, "keeping predictions for a metric", "eval_metric"},
    {Effect::refused, "a second adapter as the reference", "ref_adapters"},
    {Effect::refused, "a reward model", "reward_model"},
    {Effect::refused, "Megatron-SWIFT",
     "micro_batch_size global_batch_size mcore_model mcore_adapter"},
    {Effect::refused, "`swift infer`, `deploy` or `export`", "infer_backend merge_lora result_path"},
    {Effect::refused, "ms-swift 2", "sft_type model_id_or_path"},
});
// clang-format on

}  // namespace memplan::swift_keys
