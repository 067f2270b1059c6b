#include <array>

#include "input/setting.h"

namespace memplan {
namespace {

// clang-format off
constexpr std::array table = std::to_array<OtherKeys>({
    {Effect::refused, "torch.compile",
     "torch_compile torch_compile_backend torch_compile_mode torchdynamo dynamo_backend dynamo_config.dynamo_backend "
     "env.ACCELERATE_DYNAMO_BACKEND deepspeed.compile.enabled deepspeed.compile.deepcompile"},
    {Effect::refused, "training without CUDA",
     "use_cpu no_cuda use_mps_device use_ipex tpu_num_cores fsdp_config.xla env.ACCELERATE_USE_CPU"},
    {Effect::refused, "tensor parallelism other than transformers' own (`distributed_config.tp_size`)",
     "tensor_parallel_size deepspeed.tensor_parallel.autotp_size", "1"},
    {Effect::refused, "context parallelism other than by `parallelism_config`",
     "context_parallel_size sequence_parallel_size deepspeed.sequence_parallel_size", "1"},
    {.effect = Effect::refused, .what = "Ulysses during evaluation", .names = "parallelism_config.sp_disable_in_eval "
     "parallelism_config.sp_handler.sp_disable_in_eval env.PARALLELISM_CONFIG_SP_DISABLE_IN_EVAL", .also_off = "true", .only_null_is_off = true},
    {Effect::refused, "pipeline parallelism",
     "parallelism_config.pp_size distributed_config.pp_size pipeline_parallel_size deepspeed.pipeline mp_parameters", "1"},
    {Effect::refused, "expert parallelism",
     "parallelism_config.ep_size distributed_config.ep_size distributed_config.enable_expert_parallel distributed_config.ep_plan "
     "deepspeed_config.deepspeed_moe_layer_cls_names", "1"},
    {Effect::refused, "this option of `DistributedConfig`", "distributed_config.*"},
    {Effect::refused, "a choice of kernels from the Hub", "kernel_config"},
    {Effect::refused, "forcing shared heads on SDPA", "env.TRANSFORMERS_SDPA_FORCE_GQA"},
    {Effect::refused, "Megatron-LM", "megatron_lm_config peft_config.megatron_config env.ACCELERATE_USE_MEGATRON_LM"},
    {Effect::refused, "this way to load a teacher", "teacher_model_init_kwargs.*"},
    {Effect::refused, "PPO's loop of training", "num_ppo_epochs reward_model_path"},
    {Effect::refused, "generating in several turns, or by a function of your own",
     "environment_factory rollout_func max_tool_calling_iterations"},
    {Effect::refused, "this option of generation",
     "cache_implementation generation_kwargs.* transformers_continuous_batching_config.* cast_lm_head_to_fp32", "dynamic"},
    {Effect::refused, "prediction on a test set (`do_eval` with `compute_metrics` holds the same)", "do_predict"},
    {Effect::refused, "generation during evaluation", "predict_with_generate generate_during_eval"},
    {Effect::refused, "video input", "videos_per_row video_column video_folder video_max_pixels video_min_pixels"},
    {Effect::refused, "audio input", "audio_column audio_column_name audio_folder"},
    {Effect::refused, "cutting an image into crops",
     "do_pan_and_scan do_image_splitting processor_kwargs.do_pan_and_scan processor_kwargs.do_image_splitting"},
    {.effect = Effect::refused, .what = "leaving images at their own size", .names = "processor_kwargs.do_resize",
     .also_off = "true", .only_null_is_off = true},
    {Effect::refused, "this option of the processor", "processor_kwargs.* processor_kwargs.size.*"},
    {Effect::refused, "this option of Unsloth",
     "unsloth_tiled_mlp fast_inference load_in_fp8 qat_scheme float32_mixed_precision offload_layers checkpoint_skip_layers q_galore_config "
     "env.UNSLOTH_RETURN_LOGITS env.UNSLOTH_COMPILE_DISABLE env.UNSLOTH_TILED_MLP env.UNSLOTH_VLLM_STANDBY env.UNSLOTH_FORCE_FLOAT32 "
     "env.UNSLOTH_PADDING_CHOICE env.UNSLOTH_DISABLE_AUTO_PADDING_FREE env.UNSLOTH_CE_LOSS_TARGET_GB env.UNSLOTH_CE_LOSS_N_CHUNKS"},
    {.effect = Effect::refused, .what = "going without this part of Unsloth",
     .names = "env.UNSLOTH_BLOCK_COMPILE env.UNSLOTH_CHUNKED_CE env.UNSLOTH_FUSED_LINEAR", .also_off = "1", .only_null_is_off = true},
    {Effect::refused, "freezing layers by a Spectrum file (list them in `trainable_modules`)", "spectrum_config_path"},
    {Effect::refused, "the older switch for Adafactor (use `optim`)", "adafactor"},
    {Effect::refused, "Apex mixed precision", "half_precision_backend fp16_backend deepspeed.amp.enabled", "auto cuda_amp"},
    {Effect::refused, "FairScale", "sharded_ddp"},
    {Effect::refused, "the use of deterministic algorithms", "full_determinism env.FLASH_ATTENTION_DETERMINISTIC"},
    {Effect::refused, "DDP's static graph", "ddp_static_graph"},
    {Effect::refused, "splitting a batch among the ranks", "split_batches accelerator_config.split_batches"},
    {.effect = Effect::refused, .what = "this switch of Liger's", .names = "liger_kernel_config.*", .also_off = "true", .only_null_is_off = true},
    {Effect::refused, "keeping more than logits in evaluation", "include_inputs_for_metrics output_hidden_states output_attentions"},
    {Effect::refused, "this variant of the preference loss",
     "use_weighting use_logits_to_keep use_num_logits_to_keep reference_free force_use_ref_model ref_adapter_name"},
    {.effect = Effect::refused, .what = "DPO with a cross-entropy besides", .names = "rpo_alpha", .only_null_is_off = true},
    {Effect::refused, "a reference model that is loaded, or run, unlike the trained one",
     "ref_model_init_kwargs precompute_ref_batch_size"},
    {Effect::refused, "an encoder-decoder model", "is_encoder_decoder"},
    {Effect::refused, "a limit on what a device map may place", "max_memory offload_folder llm_int8_enable_fp32_cpu_offload"},
    {Effect::refused, "keeping 8-bit weights in fp16", "llm_int8_has_fp16_weight"},
    {Effect::refused, "quantizing while loading, other than by bitsandbytes", "quant_method", "bitsandbytes bits_and_bytes"},
    {Effect::refused, "an adapter other than LoRA", "peft_config.peft_type", "lora"},
    {Effect::refused, "training biases beside adapters", "peft_config.bias peft_config.lora_bias lora_bias"},
    {Effect::refused, "repeating layers", "peft_config.layer_replication"},
    {Effect::refused, "this variant of LoRA",
     "peft_config.eva_config peft_config.corda_config "
     "peft_config.lora_ga_config peft_config.velora_config peft_config.alora_invocation_tokens peft_config.use_qalora "
     "peft_config.monteclora_config peft_config.use_bdlora peft_config.arrow_config peft_config.kasa_config "
     "peft_config.ensure_weight_tying"},
    {Effect::refused, "leaving modules out of FSDP", "fsdp_config.ignored_modules env.FSDP_IGNORED_MODULES"},
    {Effect::refused, "FSDP's own mixed precision policy", "fsdp_config.mixed_precision_policy"},
    {Effect::refused, "ZeRO++ or MiCS",
     "deepspeed.zero_optimization.zero_quantized_weights deepspeed.zero_optimization.zero_quantized_gradients "
     "deepspeed.zero_optimization.zero_quantized_nontrainable_weights deepspeed.zero_optimization.zero_hpz_partition_size "
     "deepspeed.zero_optimization.mics_shard_size", "1 -1"},
    {Effect::refused, "partial or asynchronous offload",
     "deepspeed.zero_optimization.offload_optimizer.ratio deepspeed.zero_optimization.zenflow "
     "deepspeed.zero_optimization.offload_optimizer.super_offload", "1 1.0"},
    {Effect::refused, "this option of ZeRO",
     "deepspeed.zero_optimization.reflow deepspeed.zero_optimization.legacy_stage1 deepspeed.zero_optimization.leaf_module "
     "deepspeed.zero_optimization.retain_gpu_grad_partition_until_step deepspeed.zero_optimization.parameter_alignment "
     "deepspeed.zero_optimization.stage3_module_granularity_threshold deepspeed.zero_optimization.stage3_allgather_sequential "
     "deepspeed.zero_optimization.stage3_model_persistence_threshold deepspeed.zero_optimization.cpu_offload_use_pin_memory "
     "deepspeed.zero_optimization.stage3_use_all_reduce_for_fetch_params"},
    {Effect::refused, "turning off this option of ZeRO",
     "deepspeed.zero_optimization.memory_efficient_linear deepspeed.zero_optimization.use_multi_rank_bucket_allreduce",
     "true", true},
    {Effect::refused, "this choice of DeepSpeed's dtypes",
     "deepspeed.communication_data_type deepspeed.data_types.grad_accum_dtype deepspeed.torch_autocast.enabled "
     "deepspeed.fp16.fp16_master_weights_and_grads deepspeed.bf16.bf16_master_weights_and_grads "
     "deepspeed.bf16.bf16_optimizer_states"},
    {Effect::refused, "another dtype for the gradients that Ulysses reduces", "deepspeed.seq_parallel_communication_data_type", "fp32"},
    {Effect::refused, "running without PyTorch's caching allocator", "env.PYTORCH_NO_CUDA_MEMORY_CACHING"},

    {Effect::noted, "TRL then cuts no row, and each is taken to be no longer than `max_length`", "dataset_kwargs.skip_prepare_dataset"},
    {Effect::noted, "emptying the cache may leave less reserved than is shown", "torch_empty_cache_steps"},
    {Effect::noted, "the estimate is for the batch size given, which Trainer lowers if it runs out of memory", "auto_find_batch_size"},
    {Effect::noted, "kept logits are counted as if they were joined and held until evaluation ends",
     "batch_eval_metrics preprocess_logits_for_metrics"},

    {Effect::harmless, "Schedule and optimizer constants",
     "learning_rate num_train_epochs max_steps lr_scheduler_type lr_scheduler_kwargs warmup_steps warmup_ratio "
     "embedding_learning_rate adam_beta1 adam_beta2 adam_epsilon optim_target_modules average_tokens_across_devices seed data_seed fp16_opt_level "
     "gradient_checkpointing_kwargs.preserve_rng_state gradient_checkpointing_kwargs.determinism_check"},
    {Effect::harmless, "Logging, checkpoints and the Hub",
     "output_dir overwrite_output_dir do_train logging_dir logging_strategy logging_steps logging_first_step "
     "logging_nan_inf_filter log_on_each_node log_level log_level_replica disable_tqdm report_to run_name project "
     "trackio_space_id trackio_bucket_id trackio_static_space_id include_num_input_tokens_seen include_tokens_per_second "
     "skip_memory_metrics debug tpu_metrics_debug eval_steps eval_delay eval_do_concat_batches eval_use_gather_object "
     "include_for_metrics bf16_full_eval fp16_full_eval jit_mode_eval save_steps save_total_limit save_on_each_node "
     "save_safetensors enable_jit_checkpoint metric_for_best_model greater_is_better ignore_data_skip "
     "restore_callback_states_from_checkpoint push_to_hub push_to_hub_model_id push_to_hub_organization "
     "push_to_hub_token hub_token hub_private_repo hub_model_id hub_model_revision hub_strategy hub_always_push "
     "hub_revision wandb_project wandb_entity wandb_run_group ray_scope past_index use_legacy_prediction_loop "
     "generation_max_length generation_num_beams generation_config _n_gpu"},
    {Effect::harmless, "Data",
     "dataset_name dataset_config dataset_config_name dataset_id_or_path dataset_path dataset_train_split dataset_test_split "
     "dataset_streaming dataset_mixer dataset_mixture dataset_splits dataset_configs dataset_text_field dataset_kwargs.* "
     "dataset_num_proc dataset_batch_size datasets streaming test_split_size splits text_column data_path eval_data_path "
     "train_file validation_file validation_split_percentage max_train_samples overwrite_cache lazy_preprocess "
     "preprocessing_num_workers truncation_side truncation_mode shuffle_dataset eval_packing num_of_sequences "
     "chars_per_token completion_only_loss assistant_only_loss chat_template chat_template_format "
     "auto_insert_empty_system_msg add_special_tokens append_concat_token eos_token pad_token padding_value "
     "label_pad_token_id tools max_target_length remove_unused_columns "
     "label_names length_column_name sortish_sampler dataloader_drop_last "
     "dataloader_in_order "
     "dataloader_multiprocessing_context dispatch_batches accelerator_config.dispatch_batches "
     "accelerator_config.even_batches accelerator_config.use_seedable_sampler accelerator_config.non_blocking "
     "accelerator_config.use_configured_state accelerator_config.gradient_accumulation_kwargs.adjust_scheduler "
     "accelerator_config.gradient_accumulation_kwargs.sync_with_dataloader"},
    {Effect::harmless, "Where the model comes from",
     "model_revision revision revision_of_model base_model_revision model_code_revision cache_dir token use_auth_token "
     "local_files_only use_safetensors tokenizer_name tokenizer_name_or_path use_fast_tokenizer num_labels"},
    {Effect::harmless, "The processor",
     "processor_kwargs.use_fast processor_kwargs.backend processor_kwargs.padding_side processor_kwargs.trust_remote_code "
     "processor_kwargs.revision processor_kwargs.token processor_kwargs.chat_template processor_kwargs.resample "
     "processor_kwargs.image_mean processor_kwargs.image_std processor_kwargs.do_normalize processor_kwargs.do_rescale "
     "processor_kwargs.do_convert_rgb"},
    {Effect::harmless, "Constants of the losses",
     "label_smoothing loss_weights ld_alpha f_divergence_type f_alpha_divergence_coef discopop_tau "
     "ref_model_mixup_alpha ref_model_sync_steps model_adapter_name base_model_attribute_name desirable_weight "
     "undesirable_weight simpo_gamma alpha center_rewards_coefficient "
     "prompt_sample_size min_density_ratio max_density_ratio"},
    {Effect::harmless, "Rewards, and the weighing of completions",
     "reward_weights scale_rewards multi_objective_aggregation epsilon epsilon_high delta importance_sampling_level "
     "mask_truncated_completions top_entropy_quantile off_policy_mask_threshold use_bias_correction_kl entropy_coef_delta "
     "entropy_coef_max entropy_coef_min entropy_target sapo_temperature_neg sapo_temperature_pos vespo_k_neg vespo_k_pos "
     "vespo_lambda_neg vespo_lambda_pos normalize_advantages reward_clip_range vllm_importance_sampling_cap "
     "vllm_importance_sampling_clip_max vllm_importance_sampling_clip_min vllm_importance_sampling_mode "
     "log_completions log_completions_hub_repo log_multimodal log_unique_prompts wandb_log_unique_prompts "
     "num_completions_to_print"},
    {Effect::harmless, "Generating, and reaching a vLLM server",
     "chat_template_kwargs system_prompt generation_kwargs.stop generation_kwargs.stop_token_ids generation_kwargs.seed "
     "generation_kwargs.eos_token_id generation_kwargs.pad_token_id generation_kwargs.skip_special_tokens "
     "generation_kwargs.include_stop_str_in_output generation_kwargs.min_new_tokens generation_kwargs.min_tokens "
     "teacher_model_revision teacher_model_init_kwargs.revision teacher_model_init_kwargs.trust_remote_code "
     "vllm_server_base_url vllm_server_host vllm_server_port vllm_server_timeout vllm_group_port vllm_model_impl "
     "vllm_enable_prefix_caching vllm_guided_decoding_regex vllm_structured_outputs_regex vllm.host vllm.port vllm.device "
     "vllm.data_parallel_size vllm.enable_prefix_caching vllm.enable_reasoning vllm.reasoning_parser"},
    {Effect::harmless, "NEFTune, whose noise is freed before the first layer", "neftune_noise_alpha"},
    {Effect::harmless, "Constants of GaLore and APOLLO",
     "galore_scale galore_update_interval apollo_scale apollo_scale_type apollo_scale_front apollo_update_interval"},
    {Effect::harmless, "Constants of LoRA and quantization",
     "lora_alpha use_rslora bnb_4bit_quant_type llm_int8_threshold peft_config.lora_alpha peft_config.alpha_pattern "
     "peft_config.use_rslora peft_config.fan_in_fan_out peft_config.megatron_core "
     "peft_config.qalora_group_size peft_config.runtime_config peft_config.auto_mapping peft_config.peft_version "
     "peft_config.base_model_name_or_path peft_config.revision peft_config.inference_mode"},
    {Effect::harmless, "Launching",
     "compute_environment machine_rank node_rank main_process_ip main_process_port main_training_function rdzv_backend same_network "
     "enable_cpu_affinity downcast_bf16 command_file commands tpu_name tpu_zone tpu_env tpu_vm tpu_use_cluster "
     "tpu_use_sudo mpirun_config ipex_config fp8_config dynamo_config.* local_rank ddp_backend xpu_backend ddp_timeout "
     "ddp_broadcast_buffers ignore_bias_buffers fsdp_config.xla_fsdp_v2 fsdp_config.xla_fsdp_grad_ckpt "
     "fsdp_config.xla_fsdp_settings parallelism_config.* parallelism_config.cp_handler.* parallelism_config.sp_handler.* "
     "distributed_config.ep_implementation distributed_config.enable_sequence_parallel env.* site.* versions.python versions.cuda versions.datasets "
     "versions.tokenizers versions.memplan"},
    {Effect::harmless, "DeepSpeed",
     "deepspeed.fp16.* deepspeed.bf16.* deepspeed.optimizer.params.* deepspeed.scheduler.params "
     "deepspeed.steps_per_print deepspeed.wall_clock_breakdown deepspeed.memory_breakdown deepspeed.dump_state "
     "deepspeed.prescale_gradients deepspeed.gradient_predivide_factor deepspeed.zero_allow_untested_optimizer "
     "deepspeed.activation_checkpointing deepspeed.flops_profiler "
     "deepspeed.tensorboard deepspeed.wandb deepspeed.csv_monitor deepspeed.comms_logger deepspeed.checkpoint "
     "deepspeed.aio deepspeed.zero_optimization.allgather_partitions "
     "deepspeed.zero_optimization.elastic_checkpoint deepspeed.zero_optimization.load_from_fp32_weights "
     "deepspeed.zero_optimization.ignore_unused_parameters deepspeed.zero_optimization.offload_optimizer.* "
     "deepspeed.zero_optimization.offload_param.* deepspeed_config.deepspeed_multinode_launcher "
     "deepspeed_config.deepspeed_hostfile deepspeed_config.deepspeed_exclusion_filter "
     "deepspeed_config.deepspeed_inclusion_filter deepspeed_config.offload_optimizer_nvme_path "
     "deepspeed_config.offload_param_nvme_path"},
});
// clang-format on

// The longer of two that start alike comes first.
constexpr std::array prefixes = std::to_array<KeyPrefix>({
    {"model_init_kwargs.", ""},
    {"quantization_config.", ""},
    {"activation_checkpointing_kwargs.", "gradient_checkpointing_kwargs."},
    {"lora_config.", "peft_config."},
    {"fsdp_config.fsdp_", "fsdp_config."},
    {"fsdp_", "fsdp_config."},
    {"parallelism_config.parallelism_config_", "parallelism_config."},
    {"parallelism_config_", "parallelism_config."},
});

}  // namespace

std::span<const OtherKeys> other_keys() { return table; }
std::span<const KeyPrefix> key_prefixes() { return prefixes; }

}  // namespace memplan
