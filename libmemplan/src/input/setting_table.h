#pragma once

#include <array>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/limits.h"
#include "input/setting.h"

namespace memplan {

// The one declaration of the settings: parsing, defaults, help and docs/settings.md all come from it.
// The keys that are harmless or refused are in other_keys.cpp.
// clang-format off
inline constexpr std::array declared_settings = std::to_array<Setting>({
    // name, type, default, help, other spellings, choices, least, most
    {"model", Type::any, "", "Hub id, folder, path of a config.json, or the config itself. Required.",
     "model_name_or_path model_id model_name pretrained_model_name_or_path"},
    {"gpu", Type::text, "", "The card, by any usual spelling. Without a capacity there are sizes but no verdict on fit."},
    {"node", Type::text, "", "A machine: card, count and host memory at once."},
    {"mig_slice", Type::text, "", "The MIG slice of `gpu` or `node` that the job gets, such as `3g.40gb`, unless `gpu` names one."},
    {"gpu_memory", Type::size, "", "Capacity of one card. By default that of `gpu` or `node`.", "", "", 1},
    {"host_memory", Type::size, "", "Memory of one node. By default that of `node`.", "", "", 1},
    {"shm_size", Type::size, "", "The size of `/dev/shm`, where a container limits it.", "", "", 1},
    {"allocator_limit", Type::size, "", "What the allocator may reserve, in place of the card's capacity.", "", "", 1},
    {"trainer", Type::choice, "transformers", "The trainer's class. A recipe's keys tell it, too. supported.md says which are refused.", "",
     "transformers=trainer sft=sfttrainer dpo=dpotrainer cpo=cpotrainer orpo=orpotrainer kto=ktotrainer "
     "reward=rewardtrainer grpo=grpotrainer ppo=ppotrainer rloo online_dpo gkd minillm xpo nash_md"},
    {"tool", Type::choice, "", "The tool that prepares the model and builds the trainer. Its file tells it; see tools.md.", "",
     "none axolotl llamafactory=llama-factory"},
    {"rank", Type::integer, "", "Report this rank, and not the worst.", "", "", 0, limits::ranks},
    {"id", Type::any, "", "Any value; `batch` echoes it in the answer."},

    {"per_device_train_batch_size", Type::integer, "8", "Rows in a batch on each card.", "per_gpu_train_batch_size", "",
     1, limits::tokens},
    {"max_length", Type::integer, "", "Tokens in a row, taken as reached unless `row_lengths` says otherwise. By default the trainer's own limit, or 1024. `unlimited` is what None means to TRL.",
     "max_seq_length model_max_length block_size seq_length", "unlimited", 1, limits::tokens},
    {"row_lengths", Type::lengths, "", "Tokens in each row of the data, or in a sample that has the longest; for pairs, in the longer. A list, or a file of them.",
     "", "", 0, limits::tokens},
    {"prompt_lengths", Type::lengths, "", "Tokens that get no loss, for each of `row_lengths`.", "", "", 0, limits::tokens},
    {"eval_row_lengths", Type::lengths, "", "The same as `row_lengths`, for evaluation. By default its rows are like training's.", "", "", 0, limits::tokens},
    {"batch_widths", Type::lengths, "", "Replay just these padded widths, one a batch, in this order.", "", "", 1, limits::tokens},
    {"min_prompt_length", Type::integer, "0", "Tokens at the start of every row that get no loss. Only some of TRL's losses save by it.",
     "", "", 0, limits::tokens},
    {"group_by_length", Type::boolean, "false", "Rows of like length are batched together."},
    {"train_sampling_strategy", Type::choice, "random", "`sequential` may meet the longest rows together, as `group_by_length` does. `batch_rebalance` is refused.", "",
     "random=false=no=off sequential group_by_length batch_rebalance"},
    {"gradient_accumulation_steps", Type::integer, "1", "Batches to an optimizer step.",
     "accelerator_config.gradient_accumulation_kwargs.num_steps", "", 1, limits::steps},
    {"padded", Type::boolean, "", "Batches hold padding. By default true for several rows, unless packed."},
    {"pad_to_max_length", Type::boolean, "false", "Every row is padded to `max_length`, so all batches are alike."},
    {"packing", Type::boolean, "false", "Examples are packed into full rows."},
    {"packing_strategy", Type::choice, "bfd", "All but `wrapped` keep examples apart; before trl 1.20 they flatten the batch to one row.", "",
     "bfd=ffd bfd_split=bfd-requeue wrapped"},
    {"padding_free", Type::boolean, "false", "The batch is flattened to one row."},
    {"pad_to_multiple_of", Type::integer, "", "Rows are padded to a multiple of this, so even one row has a mask. From trl 1.20 the default, `auto`, is 128 with SDPA on Hopper and B200.",
     "", "auto none", 1, limits::tokens},
    {"accelerator_config", Type::file, "", "The `accelerator_config` of `TrainingArguments`."},
    {"accelerator_config.gradient_accumulation_kwargs.sync_each_batch", Type::boolean, "false",
     "Gradients are reduced after every batch.", "sync_each_batch"},

    {"images_per_row", Type::integer, "",
     "Images in a row, at most; 0 for text only. `some` is sized as one and `unknown` as none, and with either the job is `tight` at best.",
     "", "some unknown", 0, limits::images},
    {"image_size", Type::sides, "", "An image's height and width, before it is resized. By default the largest that the processor makes.",
     "", "", 1, limits::picture_side},
    {"image_column", Type::text, "", "With it, the data is known to have images.", "image_column_name"},
    {"image_folder", Type::text, "", "The same."},
    {"max_pixels", Type::integer, "", "Qwen's processor shrinks an image to this area. By default as its config says.",
     "processor_kwargs.max_pixels", "", 1, limits::pixels},
    {"min_pixels", Type::integer, "", "It enlarges an image to this area.", "processor_kwargs.min_pixels", "", 1, limits::pixels},
    {"processor_kwargs.size.longest_edge", Type::integer, "", "To Mistral 3's processor, an image's longest side. To Qwen's, `max_pixels`, unless that is set here or in its config.",
     "", "", 1, limits::pixels},
    {"processor_kwargs.size.shortest_edge", Type::integer, "", "To Qwen's processor, `min_pixels` likewise.", "", "", 1, limits::pixels},
    {"max_soft_tokens", Type::integer, "", "The tokens that Gemma 4's processor may make of an image: 70, 140, 280, 560 or 1120.",
     "processor_kwargs.max_soft_tokens", "", 70, 1120},
    {"image_max_pixels", Type::integer, "", "An image is shrunk to this area before the processor sees it. LLaMA-Factory's default is 589824.",
     "", "", 1, limits::pixels},
    {"image_min_pixels", Type::integer, "", "Or enlarged to this. LLaMA-Factory's default is 1024.", "", "", 1, limits::pixels},
    {"freeze_vision_tower", Type::boolean, "", "The tower is not trained, and gets no adapters. On by default in LLaMA-Factory."},
    {"freeze_multi_modal_projector", Type::boolean, "", "The same for the projector, which Qwen calls the merger."},
    {"freeze_language_model", Type::boolean, "false", "The same for the language model and its head. Refused with adapters."},

    {"dtype", Type::choice, "", "The weights as loaded. The default depends on the trainer and the versions.",
     "torch_dtype", "bfloat16=bf16 float16=fp16=half float32=fp32=float auto"},
    {"bf16", Type::boolean, "", "bf16 mixed precision. On by default from trl 0.19."},
    {"fp16", Type::boolean, "false", "fp16 mixed precision."},
    {"mixed_precision", Type::choice, "no", "The launcher's mixed precision; `bf16` and `fp16` override it. `fp8` is refused.",
     "env.ACCELERATE_MIXED_PRECISION", "no=false=off bf16=bfloat16 fp16=float16 fp8"},
    {"tf32", Type::boolean, "false", "TF32 matrix products, which need Ampere or later."},
    {"attn_implementation", Type::choice, "", 
     "By default `sdpa` where the model and versions have it, else `eager`. The last two are refused.",
     "_attn_implementation",
     "eager sdpa flash_attention_2=fa2=kernels-community/flash-attn=kernels-community/flash-attn2 "
     "flash_attention_3=fa3=kernels-community/flash-attn3=kernels-community/vllm-flash-attn3 flash_attention_4 "
     "flex_attention"},
    {"use_flash_attention_2", Type::boolean, "false", "The older way to ask for `flash_attention_2`.", "use_flash_attn"},
    {"experts_implementation", Type::choice, "", "How experts are computed. By default as transformers chooses.", "",
     "eager batched_mm grouped_mm auto"},
    {"experts_checkpoint", Type::choice, "",
     "Whether the checkpoint holds a tensor for each expert, which transformers 5 fuses as it loads. By default `split`, for every model.",
     "", "split fused"},
    {"model_class", Type::choice, "",
     "Qwen3.5 and Llama 4 load without their vision tower as `causal_lm`. By default TRL's trainers load it, and `Trainer` does not.",
     "", "causal_lm multimodal"},
    {"use_cache", Type::boolean, "", "A KV cache is built in training. By default as the config says, before transformers 5."},
    {"resize_token_embeddings", Type::integer, "", "The vocabulary that the script resizes the model to; `grow` adds one token.", "",
     "grow=true no=false", 1, limits::vocabulary},
    {"mean_resizing", Type::boolean, "", "New rows are drawn from the old ones, in fp32. On by default from transformers 4.46."},
    {"chat_template_path", Type::text, "", "Any but a Jinja file makes TRL resize the embeddings, and is refused beside adapters."},
    {"trust_remote_code", Type::boolean, "false", "The repository's own code is not modelled; a config that names any gets a warning."},
    {"reinit_weights", Type::boolean, "false", "Every rank builds the model on the host, in its config's dtype, and reads no checkpoint."},
    {"low_cpu_mem_usage", Type::boolean, "false", "The model is built empty and then filled."},
    {"device_map", Type::any, "", "`auto`, `balanced`, `balanced_low_0`, `sequential`, `cuda` (each rank's own card) or 0."},
    {"gradient_checkpointing", Type::boolean, "", "Layers are recomputed in backward. On by default from trl 0.22. The other name is from transformers 5.23, and wins.",
     "activation_checkpointing"},
    {"gradient_checkpointing_kwargs.use_reentrant", Type::boolean, "", "By default true before transformers 5.",
     "use_reentrant gradient_checkpointing_use_reentrant"},
    {"gradient_checkpointing_kwargs.selective", Type::boolean, "false", "From trl 1.15, SFT keeps each layer's attention output."},
    {"enable_input_require_grads", Type::boolean, "false",
     "The script calls it, or turns checkpointing on before it adds adapters. Reentrant checkpoints of LoRA need that."},
    {"use_kernels", Type::boolean, "", "transformers' kernels from the Hub, on by default from 5.25. They are counted as plain PyTorch, which takes no less."},
    {"hub_kernels_cached", Type::boolean, "false", "Those kernels are in the Hub's cache, so an offline job finds them."},
    {"activation_offloading", Type::boolean, "false", "TRL keeps saved activations on the host."},
    {"use_liger_kernel", Type::boolean, "false", "Liger's fused kernels and loss.", "use_liger"},
    {"loss_type", Type::list, "", "For SFT `nll`, or `chunked_nll`, the default of trl 1.7 to 1.14; from 1.15 these and `dft` make no logits. KTO's `apo_zero_unpaired` has no KL term."},
    {"label_smoothing_factor", Type::number, "0", "Above 0, Trainer computes the loss itself.", "", "", 0, 1},
    {"router_aux_loss_coef", Type::number, "", "Above 0, TRL adds the routers' balancing loss. By default 0.001; from trl 1.14, the model's own."},
    {"output_router_logits", Type::boolean, "", "The model adds its routers' balancing loss. By default as its config says."},
    {"disable_dropout", Type::boolean, "true", "The preference and reward trainers turn dropout off."},
    {"precompute_ref_log_probs", Type::boolean, "false", "DPO and KTO run the reference before training."},
    {"sync_ref_model", Type::boolean, "false", "The reference is updated in place. Refused with ZeRO-3, adapters or precomputing."},
    {"cpo_alpha", Type::number, "1", "At 0, CPO takes no cross-entropy of the chosen answers."},
    {"optim", Type::choice, "", "By default AdamW, in the form that the versions choose. Those from `adamw_apex_fused` on are refused.", "",
     "adamw_torch=adamw adamw_torch_fused adamw_hf adafactor sgd adagrad rmsprop adamw_bnb_8bit=adamw_8bit "
     "paged_adamw_8bit paged_adamw_32bit lion_8bit lion_32bit paged_lion_8bit paged_lion_32bit rmsprop_bnb_8bit "
     "rmsprop_bnb_32bit=rmsprop_bnb adamw_apex_fused adamw_torch_xla adamw_torch_npu_fused adamw_anyprecision "
     "adamw_torch_4bit adamw_torch_8bit ademamix ademamix_8bit paged_ademamix_8bit paged_ademamix_32bit galore_adamw "
     "galore_adamw_8bit galore_adafactor galore_adamw_layerwise galore_adamw_8bit_layerwise galore_adafactor_layerwise "
     "lomo adalomo grokadamw schedule_free_radam schedule_free_adamw schedule_free_sgd apollo_adamw "
     "apollo_adamw_layerwise stable_adamw muon"},
    {"optim_args", Type::text, "", "Those that add state (`momentum`, `centered`) are refused."},
    {"weight_decay", Type::number, "0", "Above 0, SGD and RMSprop copy the gradients to add it."},
    {"max_grad_norm", Type::number, "1", "Above 0, gradients are clipped.", "", "", -1},
    {"trainable_modules", Type::list, "", "Patterns of the parameters to train, without adapters. The rest are frozen."},
    {"freeze_trainable_layers", Type::integer, "", "Without adapters, only so many last layers are trained; if negative, first.",
     "", "", -limits::layers, limits::layers},
    {"freeze_trainable_modules", Type::list, "all", "The modules that are trained in those layers."},
    {"freeze_extra_modules", Type::list, "", "Modules outside the layers that are trained with them."},
    {"use_llama_pro", Type::boolean, "false", "Those layers are spread evenly over the model."},
    {"upcast_trainable", Type::boolean, "false", "The script casts the trained parameters to fp32."},
    {"upcast_layernorm", Type::boolean, "false", "The script casts the norms to fp32."},

    {"load_in_4bit", Type::boolean, "false", "bitsandbytes 4-bit weights.", "_load_in_4bit use_4bit_quantization"},
    {"load_in_8bit", Type::boolean, "false", "bitsandbytes 8-bit weights.", "_load_in_8bit use_8bit_quantization"},
    {"bnb_4bit_compute_dtype", Type::choice, "", "By default float32; with a TRL trainer, `dtype`.", "",
     "bfloat16=bf16 float16=fp16=half float32=fp32=float"},
    {"bnb_4bit_quant_storage", Type::choice, "", "By default uint8; with a trainer of trl 0.10 to 0.25, `dtype`.",
     "bnb_4bit_quant_storage_dtype", "uint8 int8 bfloat16=bf16 float16=fp16=half float32=fp32=float"},
    {"bnb_4bit_use_double_quant", Type::boolean, "false", "The block scales are quantized too.",
     "use_bnb_nested_quant use_nested_quant"},
    {"gptq", Type::boolean, "false", "Axolotl's switch: the checkpoint must be a GPTQ one."},
    {"dequantize", Type::boolean, "", "An FP8 or MXFP4 checkpoint is widened at load. For MXFP4, false means that `kernels` is installed."},
    {"llm_int8_skip_modules", Type::list, "", "Modules left unquantized. By default the head."},
    {"prepare_model_for_kbit_training", Type::boolean, "false", "The script calls it."},

    {"use_peft", Type::boolean, "false", "Train LoRA adapters. A `peft_config` turns it on.", "use_peft_lora use_lora"},
    {"lora_r", Type::integer, "16", "The adapters' rank; 8 in a `peft_config`.", "peft_config.r lora_rank", "", 1,
     limits::lora_rank},
    {"lora_dropout", Type::number, "0.05", "Dropout before the adapters; 0 in a `peft_config`.",
     "peft_config.lora_dropout", "", 0, 1},
    {"lora_target_modules", Type::list, "", "Module names, or `all-linear`. By default PEFT's for the family.",
     "peft_config.target_modules target_modules"},
    {"lora_target_parameters", Type::list, "", "Parameters to adapt, such as fused experts.",
     "peft_config.target_parameters"},
    {"lora_modules_to_save", Type::list, "", "Modules trained whole.", "peft_config.modules_to_save modules_to_save"},
    {"lora_task_type", Type::text, "CAUSAL_LM", "`SEQ_CLS` goes with the reward trainer.", "peft_config.task_type"},
    {"use_dora", Type::boolean, "false", "DoRA.", "peft_config.use_dora"},
    {"autocast_adapter_dtype", Type::boolean, "true", "PEFT keeps the adapters in fp32."},
    {"model_in_script", Type::boolean, "",
     "The script loads the model, so TRL's defaults for `dtype` and `device_map` do not apply."},
    {"script_follows_options", Type::boolean, "false", "A launched script that memplan could not read does only what its options say."},
    {"peft_in_script", Type::boolean, "false", "The script calls `get_peft_model`, so a TRL trainer prepares nothing."},
    {"passes_peft_config", Type::boolean, "false", "With `peft_in_script`: the trainer is given a `peft_config` too."},

    {"eval_strategy", Type::choice, "no", "Any but `no` adds the evaluate phase.", "evaluation_strategy",
     "no=false=off steps epoch"},
    {"do_eval", Type::boolean, "false", "Adds the evaluate phase."},
    {"eval_on_start", Type::boolean, "false", "Adds the evaluate phase."},
    {"per_device_eval_batch_size", Type::integer, "8", "Rows in a batch of evaluation.", "per_gpu_eval_batch_size", "", 1,
     limits::tokens},
    {"compute_metrics", Type::boolean, "false", "Evaluation keeps its logits."},
    {"eval_rows", Type::integer, "1000", "Rows whose logits evaluation keeps.", "max_eval_samples", "", 1, limits::steps},
    {"eval_accumulation_steps", Type::integer, "0", "Kept logits move to the host after so many batches; 0 for never.", "",
     "", 0, limits::steps},
    {"prediction_loss_only", Type::boolean, "false", "Evaluation keeps no logits."},
    {"save_strategy", Type::choice, "steps", "Any but `no` adds the save phase.", "", "no=false=off steps epoch best"},
    {"save_only_model", Type::boolean, "false", "Checkpoints leave the optimizer out."},
    {"load_best_model_at_end", Type::boolean, "false", "The best checkpoint is read after training. Clashes with `save_only_model` in a sharded job."},
    {"resume_from_checkpoint", Type::any, "", "True, or a checkpoint's path, which memplan does not open: the run starts by reading one."},
    {"dataloader_num_workers", Type::integer, "0", "Further processes on the host, for each rank.", "", "", 0, limits::loader_workers},
    {"dataloader_prefetch_factor", Type::integer, "2", "Batches that each worker keeps ready.", "", "", 0, limits::batches_ahead},
    {"dataloader_persistent_workers", Type::boolean, "false", "Evaluation's workers stay between evaluations."},
    {"dataloader_pin_memory", Type::boolean, "true", "The batches that are ready are pinned."},

    {"launcher", Type::choice, "", "By default `accelerate` with a `distributed_type`, `torchrun` with several processes.",
     "", "none=python=false=no accelerate torchrun deepspeed"},
    {"distributed_type", Type::choice, "", "As in accelerate's config file. Those from `MEGATRON_LM` on are refused.", "",
     "NO=false=off MULTI_GPU=ddp FSDP DEEPSPEED MEGATRON_LM TP MULTI_CPU MULTI_NPU MULTI_MLU MULTI_MUSA MULTI_SDAA "
     "MULTI_XPU MULTI_HPU MULTI_NEURON XLA=tpu"},
    {"num_processes", Type::integer, "", "Ranks on all nodes. By default one, or a launched job takes every card known.",
     "world_size", "", 1, limits::ranks},
    {"num_machines", Type::integer, "", "Nodes. By default one, or as many of `node` as the ranks need.", "nnodes num_nodes",
     "", 1, limits::ranks},
    {"visible_gpus", Type::integer, "", "Cards that a process without a launcher sees. By default 1, or the node's.", "", "",
     1, limits::cards_per_process},
    {"gpu_ids", Type::list, "all", "The cards that the job may use.", "env.CUDA_VISIBLE_DEVICES"},
    {"ddp_find_unused_parameters", Type::boolean, "", "By default true, unless a model without adapters is checkpointed."},
    {"ddp_bucket_cap_mb", Type::integer, "25", "DDP's bucket, in MiB.", "", "", 1, 1 << 20},

    {"fsdp", Type::list, "", "The `fsdp` of `TrainingArguments`: true, or its options.", "",
     "full_shard=true=yes shard_grad_op hybrid_shard hybrid_shard_zero2 no_shard offload auto_wrap"},
    {"fsdp_config", Type::file, "", "accelerate's beside `distributed_type: FSDP`; that of `TrainingArguments` beside `fsdp`."},
    {"fsdp_config.version", Type::integer, "", "By default 1; 2 beside `fsdp` from transformers 5.10.",
     "env.FSDP_VERSION", "", 1, 2},
    {"fsdp_config.sharding_strategy", Type::choice, "FULL_SHARD", "What FSDP1 shards.", "env.FSDP_SHARDING_STRATEGY",
     "FULL_SHARD=1 SHARD_GRAD_OP=2 NO_SHARD=3 HYBRID_SHARD=4 HYBRID_SHARD_ZERO2=5=_HYBRID_SHARD_ZERO2"},
    {"fsdp_config.reshard_after_forward", Type::boolean, "true", "FSDP2 frees gathered weights after forward.",
     "env.FSDP_RESHARD_AFTER_FORWARD",
     "FULL_SHARD SHARD_GRAD_OP NO_SHARD HYBRID_SHARD HYBRID_SHARD_ZERO2=_HYBRID_SHARD_ZERO2"},
    {"fsdp_config.offload_params", Type::boolean, "false", "Shards, gradients and the optimizer live on the host.",
     "fsdp_config.cpu_offload env.FSDP_OFFLOAD_PARAMS"},
    {"fsdp_config.auto_wrap_policy", Type::choice, "", "By default no wrapping; by layer beside `fsdp` from transformers 5.10.",
     "env.FSDP_AUTO_WRAP_POLICY", "TRANSFORMER_BASED_WRAP SIZE_BASED_WRAP NO_WRAP"},
    {"fsdp_config.transformer_layer_cls_to_wrap", Type::list, "", "Classes to wrap. By default the model's layer.",
     "env.FSDP_TRANSFORMER_CLS_TO_WRAP"},
    {"fsdp_config.min_num_params", Type::integer, "", "The least size of a unit. accelerate's default is 1e8.",
     "env.FSDP_MIN_NUM_PARAMS"},
    {"fsdp_config.backward_prefetch", Type::choice, "NO_PREFETCH", "When FSDP1 gathers the next unit in backward.",
     "fsdp_config.backward_prefetch_policy env.FSDP_BACKWARD_PREFETCH", "BACKWARD_PRE=1 BACKWARD_POST=2 NO_PREFETCH=3"},
    {"fsdp_config.forward_prefetch", Type::boolean, "false", "FSDP1 gathers the next unit early in forward.",
     "env.FSDP_FORWARD_PREFETCH"},
    {"fsdp_config.limit_all_gathers", Type::boolean, "", "FSDP1 limits the gathers in flight. On by default, but in 2023's releases."},
    {"fsdp_config.use_orig_params", Type::boolean, "", "On by default, but in 2023's releases.", "env.FSDP_USE_ORIG_PARAMS"},
    {"fsdp_config.sync_module_states", Type::boolean, "", "Rank 0 sends its weights to the others. On by default.",
     "env.FSDP_SYNC_MODULE_STATES"},
    {"fsdp_config.cpu_ram_efficient_loading", Type::boolean, "",
     "One rank reads the weights. By default on under accelerate, and off beside `fsdp`.",
     "env.FSDP_CPU_RAM_EFFICIENT_LOADING"},
    {"fsdp_config.activation_checkpointing", Type::boolean, "false", "FSDP's own checkpointing.",
     "env.FSDP_ACTIVATION_CHECKPOINTING"},
    {"fsdp_config.state_dict_type", Type::choice, "", "How checkpoints are gathered. By default full; sharded for accelerate's FSDP2.",
     "env.FSDP_STATE_DICT_TYPE", "FULL_STATE_DICT=1 LOCAL_STATE_DICT=2 SHARDED_STATE_DICT=3"},
    {"fsdp_config.final_state_dict_type", Type::choice, "", "Axolotl's, for the model that it saves at the end.", "",
     "FULL_STATE_DICT LOCAL_STATE_DICT SHARDED_STATE_DICT"},
    {"parallelism_config.dp_replicate_size", Type::integer, "1", "Copies of the model under FSDP2.",
     "env.PARALLELISM_CONFIG_DP_REPLICATE_SIZE", "", 1, limits::ranks},
    {"parallelism_config.dp_shard_size", Type::integer, "", "Ranks that share one copy under FSDP2. By default all the rest.",
     "env.PARALLELISM_CONFIG_DP_SHARD_SIZE", "", 1, limits::ranks},

    {"deepspeed", Type::file, "", "A DeepSpeed config, which turns DeepSpeed on.", "deepspeed_config.deepspeed_config_file deepspeed_config_file"},
    {"deepspeed.zero_optimization.stage", Type::integer, "", "The ZeRO stage. By default 0; 2 from accelerate's keys.",
     "deepspeed_config.zero_stage zero_stage", "auto", 0, 3},
    {"deepspeed.zero_optimization.offload_optimizer.device", Type::choice, "none", "Where the optimizer lives; `nvme` is refused.",
     "deepspeed_config.offload_optimizer_device offload_optimizer_device deepspeed.zero_optimization.cpu_offload",
     "none=false=auto cpu=true nvme"},
    {"deepspeed.zero_optimization.offload_optimizer.pin_memory", Type::boolean, "",
     "Its host memory is pinned. On by default in the newest DeepSpeed."},
    {"deepspeed.zero_optimization.offload_param.device", Type::choice, "none", "Where stage 3's weights live; `nvme` is refused.",
     "deepspeed_config.offload_param_device offload_param_device deepspeed.zero_optimization.cpu_offload_param",
     "none=false=auto cpu=true nvme"},
    {"deepspeed.zero_optimization.offload_param.pin_memory", Type::boolean, "", "The same for the weights."},
    {"deepspeed.zero_optimization.overlap_comm", Type::boolean, "", "Reduce while computing. By default in stage 3 only.", "", "auto"},
    {"deepspeed.zero_optimization.contiguous_gradients", Type::boolean, "true", "Gradients are copied into one bucket.", "", "auto"},
    {"deepspeed.zero_optimization.reduce_scatter", Type::boolean, "true", "Scatter the gradients as they are reduced.", "", "auto"},
    {"deepspeed.zero_optimization.round_robin_gradients", Type::boolean, "false", "Deal the parameters to the ranks in turn."},
    {"deepspeed.zero_force_ds_cpu_optimizer", Type::boolean, "true", "Offload replaces `optim` with DeepSpeed's optimizer for the CPU."},
    {"deepspeed.zero_optimization.reduce_bucket_size", Type::integer, "5e8", "In elements; `auto` is the hidden size squared.",
     "", "auto", 0, limits::bucket},
    {"deepspeed.zero_optimization.allgather_bucket_size", Type::integer, "5e8", "In elements.", "", "auto", 0, limits::bucket},
    {"deepspeed.zero_optimization.stage3_prefetch_bucket_size", Type::integer, "5e7",
     "In elements; `auto` is 0.9 of the hidden size squared.", "deepspeed.zero_optimization.prefetch_bucket_size", "auto", 0,
     limits::bucket},
    {"deepspeed.zero_optimization.stage3_param_persistence_threshold", Type::integer, "1e5",
     "Smaller parameters stay whole; `auto` is 10 times the hidden size.",
     "deepspeed.zero_optimization.param_persistence_threshold", "auto"},
    {"deepspeed.zero_optimization.stage3_max_live_parameters", Type::integer, "1e9", "Elements kept gathered.",
     "deepspeed.zero_optimization.max_live_parameters", "auto"},
    {"deepspeed.zero_optimization.stage3_max_reuse_distance", Type::integer, "1e9", "Weights needed again this soon are kept.",
     "deepspeed.zero_optimization.max_reuse_distance", "auto"},
    {"deepspeed.zero_optimization.sub_group_size", Type::integer, "1e9", "Elements that the optimizer steps at once.", "", "auto"},
    {"deepspeed.zero_optimization.stage3_gather_16bit_weights_on_model_save", Type::boolean, "false", "Saving gathers the weights.",
     "deepspeed.zero_optimization.gather_16bit_weights_on_model_save "
     "deepspeed.zero_optimization.stage3_gather_fp16_weights_on_model_save deepspeed_config.zero3_save_16bit_model "
     "zero3_save_16bit_model", "auto"},
    {"deepspeed_config.zero3_init_flag", Type::boolean, "true", "Stage 3 partitions the model as it is built.", "zero3_init_flag"},
    {"deepspeed.optimizer.type", Type::text, "", "DeepSpeed's own optimizer, in place of `optim`."},
    {"deepspeed.optimizer.params.torch_adam", Type::boolean, "false", "That optimizer is PyTorch's."},
    {"deepspeed.bf16.enabled", Type::boolean, "auto", "Must agree with `bf16`.", "deepspeed.bfloat16.enabled", "auto"},
    {"deepspeed.fp16.enabled", Type::boolean, "auto", "Must agree with `fp16`.", "", "auto"},
    {"deepspeed.train_micro_batch_size_per_gpu", Type::integer, "auto", "Must agree with `per_device_train_batch_size`.", "",
     "auto", 1, limits::tokens},
    {"deepspeed.train_batch_size", Type::integer, "auto", "Must agree with the rows, times accumulation, times ranks.", "",
     "auto", 1, limits::elements},
    {"deepspeed.gradient_accumulation_steps", Type::integer, "auto", "Must agree with `gradient_accumulation_steps`.",
     "deepspeed_config.gradient_accumulation_steps", "auto", 1, limits::steps},
    {"deepspeed.gradient_clipping", Type::number, "auto", "Must agree with `max_grad_norm`.",
     "deepspeed_config.gradient_clipping gradient_clipping", "auto"},

    {"versions.torch", Type::version, "", "A version left out is taken from the same period as those given. Of a range such as `>=2,<2.2`, the newest is taken.", "versions.pytorch"},
    {"versions.transformers", Type::version, "", "The version of transformers."},
    {"versions.accelerate", Type::version, "", "The version of accelerate."},
    {"versions.peft", Type::version, "", "The version of PEFT."},
    {"versions.trl", Type::version, "", "The version of TRL."},
    {"versions.bitsandbytes", Type::version, "", "The version of bitsandbytes."},
    {"versions.liger_kernel", Type::version, "", "The version of Liger.", "versions.liger-kernel"},
    {"versions.flash_attn", Type::version, "", "Below 2, `flash_attention_2` stands for FlashAttention 1.", "versions.flash-attn"},
    {"versions.deepspeed", Type::version, "", "The version of DeepSpeed."},
    {"versions.axolotl", Type::version, "", "Axolotl's, which tells the libraries that it pins. By default the newest known."},
    {"versions.llamafactory", Type::version, "", "The same for LLaMA-Factory.", "versions.llama_factory"},

    {"pytorch_cuda_alloc_conf", Type::text, "", "The allocator's options.",
     "env.PYTORCH_CUDA_ALLOC_CONF env.PYTORCH_ALLOC_CONF env.PYTORCH_HIP_ALLOC_CONF"},
    {"env.CUDA_DEVICE_ORDER", Type::text, "", "With `PCI_BUS_ID`, CUDA numbers the cards as nvidia-smi does."},
    {"env.CUBLAS_WORKSPACE_CONFIG", Type::text, "", "cuBLAS's workspace, as `:KiB:count`."},
    {"env.TORCH_CUBLAS_WORKSPACE_CACHE", Type::boolean, "false", "From torch 2.15, cuBLAS keeps its workspace only with this."},
    {"env.USE_HUB_KERNELS", Type::boolean, "true", "Off, transformers takes no kernels from the Hub."},
    {"env.HF_HUB_OFFLINE", Type::boolean, "false", "The Hub is not asked, so a kernel that is not cached is an error.", "env.TRANSFORMERS_OFFLINE"},
    {"env.HF_DEACTIVATE_ASYNC_LOAD", Type::boolean, "false", "transformers 5.0 to 5.3 then quantize each weight before they read the next."},
    {"env.TORCH_CUDNN_SDPA_DEPRIORITIZED", Type::boolean, "false", "SDPA does not prefer cuDNN's kernel."},
    {"env.ACCELERATE_USE_FSDP", Type::boolean, "false", "Turns FSDP on in a launched job."},
    {"env.ACCELERATE_USE_DEEPSPEED", Type::boolean, "false", "Refused unless DeepSpeed's own settings are given too."},
    {"site", Type::file, "", "A profile written by `memplan calibrate`."},
    {"site.memplan_site", Type::integer, "1", "The version of the profile's format.", "", "", 1, 1},
    {"site.card", Type::text, "", "The card that it was fitted on. Another card keeps the built-in context and NCCL."},
    {"site.cuda_context", Type::size, "", "On each card, outside the allocator. By default as measured."},
    {"site.nccl", Type::size, "", "On each card of a distributed job, beside the context. By default as measured."},
    {"site.interpreter", Type::size, "", "On the host, for each process. By default as measured."},
});
// clang-format on

// A declared setting, found by its name while compiling: a misspelt name does not build.
class Key {
 public:
  consteval Key(const char* name) {
    while (declared_settings.at(index_).name != std::string_view(name)) ++index_;
  }
  constexpr explicit Key(const Setting& setting) : index_(&setting - declared_settings.data()) {}

  // For a name that is known only at run time. Throws std::logic_error if no setting has it.
  static Key named(std::string_view name) {
    for (const Setting& setting : declared_settings) {
      if (setting.name == name) return Key(setting);
    }
    throw std::logic_error("input/setting_table.h declares no " + std::string(name));
  }

  constexpr std::size_t index() const { return index_; }
  constexpr const Setting& setting() const { return declared_settings[index_]; }
  constexpr std::string_view name() const { return setting().name; }

 private:
  std::size_t index_ = 0;
};

// A heading for help and docs. Its settings run from `first` to the next group's.
struct SettingGroup {
  Key first;
  std::string_view title;
};

inline constexpr std::array setting_groups = std::to_array<SettingGroup>({
    {"model", "The model, the machine and the trainer"},
    {"per_device_train_batch_size", "The batch"},
    {"images_per_row", "Images"},
    {"dtype", "The step"},
    {"load_in_4bit", "Quantization"},
    {"use_peft", "LoRA"},
    {"eval_strategy", "Evaluating and saving"},
    {"launcher", "Launching"},
    {"fsdp", "FSDP"},
    {"deepspeed", "DeepSpeed"},
    {"versions.torch", "Versions"},
    {"pytorch_cuda_alloc_conf", "The environment and the site"},
});

}  // namespace memplan
