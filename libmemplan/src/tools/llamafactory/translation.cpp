// LLaMA-Factory 0.9.5: hparams/ and model/. Its other keys are those of TrainingArguments.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "input/recipes/translation.h"
#include "tools/llamafactory/llamafactory.h"
#include "tools/ray.h"

namespace memplan {
namespace {

// clang-format off
constexpr std::array spellings = std::to_array<Spelling>({
    {"model_name_or_path", "model"},
    {"cutoff_len", "max_length"},
    {"train_from_scratch", "reinit_weights"},
    {"enable_liger_kernel", "use_liger_kernel"},
    {"use_reentrant_gc", "gradient_checkpointing_kwargs.use_reentrant"},
    {"double_quantization", "bnb_4bit_use_double_quant"},
});

constexpr std::string_view shared =
    "per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps bf16 fp16 tf32 optim optim_args "
    "weight_decay use_liger_kernel use_unsloth use_unsloth_gc gradient_checkpointing_kwargs "
    "max_grad_norm label_smoothing_factor upcast_layernorm low_cpu_mem_usage packing eval_strategy evaluation_strategy "
    "do_eval eval_on_start eval_accumulation_steps prediction_loss_only save_strategy save_only_model "
    "load_best_model_at_end ddp_find_unused_parameters ddp_bucket_cap_mb accelerator_config fsdp fsdp_config "
    "trust_remote_code resume_from_checkpoint group_by_length train_sampling_strategy dataloader_num_workers "
    "dataloader_prefetch_factor dataloader_persistent_workers dataloader_pin_memory image_max_pixels image_min_pixels "
    "use_muon use_adam_mini use_galore galore_rank galore_target galore_layerwise use_apollo apollo_rank apollo_target "
    "apollo_layerwise "
    "freeze_vision_tower freeze_multi_modal_projector freeze_language_model";

constexpr std::string_view interpreted =
    "stage pref_loss finetuning_type lora_rank lora_dropout lora_target additional_target use_dora use_llama_pro "
    "freeze_trainable_layers freeze_trainable_modules freeze_extra_modules quantization_bit quantization_method pure_bf16 "
    "flash_attn neat_packing disable_gradient_checkpointing gradient_checkpointing moe_aux_loss_coef "
    "ray_num_workers use_dft_loss use_eaft_loss use_asft_loss "
    "deepspeed pissa_init pissa_iter";

constexpr std::array others = std::to_array<OtherKeys>({
    {Effect::harmless, "",
     "template dataset eval_dataset dataset_dir media_dir train_on_prompt mask_history buffer_size mix_strategy "
     "interleave_probs preprocessing_batch_size max_samples eval_num_beams ignore_pad_token_for_loss val_size "
     "eval_on_each_dataset tool_format default_system enable_thinking preserve_thinking "
     "data_shared_file_system adapter_folder split_special_tokens "
     "init_special_tokens rope_scaling infer_backend infer_dtype offload_folder use_kv_cache "
     "use_cache hf_hub_token ms_hub_token om_hub_token print_param_status quantization_type export_* vllm_* sglang_* "
     "kt_* loraplus_* pissa_convert create_new_adapter module_dropout oft_* pref_beta pref_ftx "
     "pref_bco_weight dpo_label_smoothing kto_* ppo_* reward_model_type badam_* use_swanlab swanlab_* "
     "asft_alpha eaft_alpha disable_shuffling early_stopping_steps plot_loss include_effective_tokens_per_second "
     "hyper_parallel_args ray_init_kwargs ray_run_name ray_storage_* master_addr master_port profiler_* profile_modules enable_torch_profiler fp8_backend do_sample temperature "
     "top_p top_k num_beams max_length max_new_tokens repetition_penalty length_penalty skip_special_tokens "
     "video_* audio_sampling_rate"},
    {Effect::noted, "the predicted tokens that evaluation keeps are not counted", "compute_accuracy"},
    {Effect::noted, "an adapter that is resumed is taken to have this file's rank and targets", "adapter_name_or_path"},
    {Effect::noted, "rows that were tokenized earlier are taken to be no longer than `cutoff_len`", "tokenized_path"},
    {Effect::refused, "this projection", "galore_proj_type apollo_proj_type apollo_proj", "std random"},
    {Effect::refused, "BAdam", "use_badam"},
    {Effect::refused, "shifted attention", "shift_attn"},
    {Effect::refused, "mixture-of-depths", "mixture_of_depths"},
    {Effect::refused, "this backend", "use_mca use_megatron_bridge use_kt use_hyper_parallel use_v1_kernels"},
    {Effect::refused, "a key of the v1 trainer, without USE_V1=1,", "dist_config kernel_config train_dataset sample_backend"},
    {Effect::refused, "fp8 training", "fp8 fp8_enable_fsdp_float8_all_gather"},
    {Effect::refused, "this loss", "ld_alpha upcast_lmhead_output"},
    {Effect::refused, "resizing the vocabulary", "resize_vocab add_tokens add_special_tokens new_special_tokens_config"},
    {Effect::refused, "a reference or reward model of its own", "ref_model ref_model_* reward_model reward_model_*"},
    {Effect::refused, "spreading a quantized model over the cards", "quantization_device_map"},
    {Effect::refused, "cutting an image into crops", "image_do_pan_and_scan crop_to_patches"},
    {Effect::refused, "audio input", "use_audio_in_video"},
    {Effect::refused, "this way to resize images", "image_resolution"},
});
// clang-format on

constexpr std::array attention_names = std::to_array<Spelling>(
    {{"disabled", "eager"}, {"sdpa", "sdpa"}, {"fa2", "flash_attention_2"}, {"fa3", "flash_attention_3"}});

void read_stage(Translation& in) {
  const std::string stage = in.choice("stage", "sft pt rm dpo kto ppo", "sft");
  const std::string loss = in.choice("pref_loss", "sigmoid=hinge=ipo=kto_pair orpo cpo=simpo", "sigmoid");
  const bool compares = stage != "sft" && stage != "pt";
  const std::string trainer = !compares                             ? "transformers"
                              : stage == "rm"                       ? "reward"
                              : stage == "dpo" && loss != "sigmoid" ? loss
                                                                    : stage;
  in.derive("trainer", trainer, "stage");
  if (stage == "pt") {
    in.imply("packing", true, " packs the rows of pre-training");
  } else {
    in.imply("pad_to_multiple_of", 8);
  }
  if (!compares) return;
  in.imply("model_in_script", true, " loads the model itself");
  if (stage == "rm") in.imply("disable_dropout", false);
  for (const std::string_view liger : {"enable_liger_kernel", "use_liger_kernel"}) {
    if (in.flag(liger)) in.refuse(liger, "Liger without its fused loss");
  }
}

void read_lora(Translation& in) {
  if (in.flag("use_llama_pro")) in.refuse("use_llama_pro", "LoRA on some layers only");
  in.imply("lora_r", 8);
  in.imply("lora_dropout", 0.0);
  in.imply("peft_in_script", true, " adds the adapters itself");
  in.imply("ddp_find_unused_parameters", false);
  in.give("lora_r", "lora_rank");
  in.give("lora_dropout", "lora_dropout");
  in.give("lora_modules_to_save", "additional_target");
  in.give("use_dora", "use_dora");
  const std::vector<std::string> targets = in.words("lora_target");
  const bool all = targets.empty() || targets == std::vector<std::string>{"all"};
  in.derive("lora_target_modules", all ? Value("all-linear") : Value(Value::Array(targets.begin(), targets.end())),
            "lora_target");
  if (in.has("loraplus_lr_ratio") && (in.flag("use_muon") || in.flag("use_adam_mini")))
    in.refuse("loraplus_lr_ratio", "LoRA+, which takes the place of Muon and Adam-mini, beside them");
  if (!in.flag("pissa_init")) return;
  const std::vector<std::string> rounds = in.words("pissa_iter");
  const std::string count = rounds.empty() ? "16" : rounds[0];
  in.derive("init_lora_weights", count == "-1" ? "pissa" : "pissa_niter_" + count, "pissa_init");
}

void read_method(Translation& in) {
  const std::string method = in.choice("finetuning_type", "lora full freeze oft", "lora");
  if (method == "oft") in.refuse("finetuning_type", "an adapter other than LoRA");
  in.derive("use_peft", method == "lora", "finetuning_type");
  if (method == "lora") read_lora(in);
  if (method == "freeze") {
    in.imply("freeze_trainable_layers", 2);
    in.give("freeze_trainable_layers", "freeze_trainable_layers");
    in.give("freeze_trainable_modules", "freeze_trainable_modules");
    in.give("freeze_extra_modules", "freeze_extra_modules");
    in.give("use_llama_pro", "use_llama_pro");
  }
  if (in.flag("pure_bf16")) in.derive("upcast_trainable", false, "pure_bf16");
}

void read_quantization_bit(Translation& in) {
  if (!in.is_on("quantization_bit")) return in.imply("dequantize", true, " widens FP8 and MXFP4 checkpoints");
  const std::string method = in.choice("quantization_method", "bnb=bitsandbytes hqq eetq", "bnb");
  if (method != "bnb") return in.refuse("quantization_method", "quantizing by " + quote(method));
  if (in.choice("quantization_bit", "4 8") == "8") return in.derive("load_in_8bit", true, "quantization_bit");
  in.derive("load_in_4bit", true, "quantization_bit");
  const char* dtype = in.flag("fp16") ? "float16" : "bfloat16";
  in.imply("bnb_4bit_use_double_quant", true);
  in.imply("bnb_4bit_compute_dtype", dtype);
  in.imply("bnb_4bit_quant_storage", dtype);
}

void read_flash_attn(Translation& in) {
  const std::string name = in.choice("flash_attn", "auto disabled=off=false sdpa fa2=true fa3", "auto");
  const auto known = std::ranges::find(attention_names, name, &Spelling::theirs);
  if (known != attention_names.end()) in.derive("attn_implementation", known->ours, "flash_attn");
  if (!in.flag("neat_packing")) return;
  in.derive("packing", true, "neat_packing");
  if (name.starts_with("fa")) {
    in.imply("padding_free", true, " keeps neatly packed examples apart by their positions");
  } else {
    in.refuse("neat_packing", "its mask of every pair of tokens, without FlashAttention,");
  }
}

// The first that is on holds, and only fine-tuning reads them.
void read_factory_loss(Translation& in) {
  for (const std::string loss : {"dft", "eaft", "asft"}) {
    const std::string key = "use_" + loss + "_loss";
    if (!in.flag(key)) continue;
    if (in.choice("stage", "sft pt rm dpo kto ppo", "sft") != "sft")
      return in.notice("setting-reaches-nothing", key, "reaches nothing, since only `stage: sft` has that loss");
    if (loss != "asft" && in.flag("use_asft_loss")) in.reject(key, "it cannot be used beside `use_asft_loss`");
    return in.derive("loss_type", loss, key);
  }
}

void translate_factory_keys(Translation& in) {
  in.imply("max_length", 2048);
  in.imply("dtype", "auto", " loads the checkpoint's dtype");
  in.imply("bf16", false);
  in.imply("use_cache", false);
  read_stage(in);
  read_factory_loss(in);
  if (in.is_on("ray_num_workers")) read_ray_workers(in);
  read_method(in);
  read_quantization_bit(in);
  read_flash_attn(in);
  read_llamafactory_data(in);
  in.derive("gradient_checkpointing", !in.flag("disable_gradient_checkpointing") || in.flag("gradient_checkpointing"),
            "disable_gradient_checkpointing");
  if (in.is_on("moe_aux_loss_coef")) in.derive("output_router_logits", true, "moe_aux_loss_coef");
}

bool respell_for_factory(std::string_view key, const Value& value, const Recipe& recipe, Value& theirs) {
  const bool on = !is_off(value);
  if (key == "use_peft") {
    theirs["finetuning_type"] = on ? "lora" : "full";
  } else if (key == "lora_r") {
    theirs["lora_rank"] = value;
  } else if (key == "lora_target_modules") {
    theirs["lora_target"] = value == Value("all-linear") ? Value("all") : value;
  } else if (key == "loss_type" && is_listed(plain_text(value), "nll dft eaft asft")) {
    for (const std::string loss : {"dft", "eaft", "asft"}) {
      const std::string name = "use_" + loss + "_loss";
      if (value == Value(loss) || recipe.find(name) != nullptr) theirs[name] = value == Value(loss);
    }
  } else if (key == "max_pixels") {
    theirs["image_max_pixels"] = value;
  } else if (key == "lora_modules_to_save") {
    theirs["additional_target"] = value;
  } else if (key == "load_in_4bit" || key == "load_in_8bit") {
    const int bits = key == "load_in_4bit" ? 4 : 8;
    const RecipeKey* given = recipe.find("quantization_bit");
    const bool ends =
        !on && given != nullptr && given->value == Value(bits) && theirs.find("quantization_bit") == nullptr;
    if (on || ends) theirs["quantization_bit"] = on ? Value(bits) : Value{};
  } else if (key == "bnb_4bit_compute_dtype" || key == "bnb_4bit_quant_storage") {
    return value == Value("bfloat16") || value == Value("float16");  // it takes 16 bits unasked
  } else if (key == "gradient_checkpointing") {
    theirs["disable_gradient_checkpointing"] = !on;
  } else if (key == "attn_implementation" && value.get<std::string>() != nullptr) {
    const auto known = std::ranges::find(attention_names, *value.get<std::string>(), &Spelling::ours);
    if (known == attention_names.end()) return false;
    theirs["flash_attn"] = known->theirs;
  } else {
    return false;
  }
  return true;
}

}  // namespace

// clang-format off
// examples/deepspeed/. A key that starts with a dot is in `zero_optimization`.
#define MEMPLAN_UNSHARDED " .overlap_comm=false .round_robin_gradients=true"
#define MEMPLAN_STAGE_3 \
    ".stage=3 .overlap_comm=false .reduce_bucket_size=auto .stage3_prefetch_bucket_size=auto " \
    ".stage3_param_persistence_threshold=auto .stage3_gather_16bit_weights_on_model_save=true"
#define MEMPLAN_OFFLOADED " .offload_optimizer.device=cpu .offload_optimizer.pin_memory=true"
constinit const std::array<Spelling, 5> llamafactory_deepspeed_files = std::to_array<Spelling>({
    {"ds_z0_config.json", ".stage=0" MEMPLAN_UNSHARDED},
    {"ds_z2_config.json", ".stage=2" MEMPLAN_UNSHARDED},
    {"ds_z2_offload_config.json", ".stage=2" MEMPLAN_UNSHARDED MEMPLAN_OFFLOADED},
    {"ds_z3_config.json", MEMPLAN_STAGE_3},
    {"ds_z3_offload_config.json",
     MEMPLAN_STAGE_3 MEMPLAN_OFFLOADED " .offload_param.device=cpu .offload_param.pin_memory=true"},
});
#undef MEMPLAN_UNSHARDED
#undef MEMPLAN_STAGE_3
#undef MEMPLAN_OFFLOADED
// clang-format on

constinit const Tool llamafactory = {.name = "llamafactory",
                                     .title = "LLaMA-Factory",
                                     .spellings = spellings,
                                     .shared = shared,
                                     .interpreted = interpreted,
                                     .others = others,
                                     .translate = translate_factory_keys,
                                     .respell = respell_for_factory,
                                     .deepspeed_files = llamafactory_deepspeed_files,
                                     .recognises = is_llamafactory,
                                     .commands = llamafactory_commands,
                                     .read_script = read_llamafactory_script,
                                     .rules = &llamafactory_rules};

bool is_llamafactory(const Value& document) {
  const auto has = [&](std::string_view key) { return document.find(key) != nullptr; };
  // Other scripts have one or another of these.
  constexpr std::array common = {"cutoff_len", "lora_target", "stage", "template"};
  return has("finetuning_type") || std::ranges::count_if(common, has) >= 2;
}

}  // namespace memplan
