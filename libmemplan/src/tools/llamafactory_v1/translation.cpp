// v1/config/, and the plugins that its `*_config` objects name.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "input/recipes/translation.h"
#include "tools/llamafactory/llamafactory.h"
#include "tools/llamafactory_v1/v1.h"

namespace memplan {
namespace {

// clang-format off
constexpr std::array v1_spellings = std::to_array<Spelling>({
    {"model", "model"},
    {"cutoff_len", "max_length"},
    {"micro_batch_size", "per_device_train_batch_size"},
    {"enable_activation_checkpointing", "gradient_checkpointing"},
    {"batching_workers", "dataloader_num_workers"},
});

constexpr std::string_view v1_interpreted =
    "model_class flash_attn bf16 batching_strategy global_batch_size train_dataset save_steps save_epochs mp_replicate_size "
    "init_config.name optim_config.name kernel_config.name kernel_config.include_kernels dist_config.name dist_config.config_file "
    "dist_config.reshard_after_forward dist_config.offload_params quant_config.name quant_config.quantization_bit "
    "quant_config.compute_dtype quant_config.double_quantization peft_config.name peft_config.r peft_config.lora_dropout "
    "peft_config.target_modules peft_config.modules_to_save peft_config.freeze_* peft_config.cast_trainable_params_to_fp32";

constexpr std::array v1_others = std::to_array<OtherKeys>({
    {Effect::harmless, "",
     "template custom_chat_template eval_dataset sample_backend max_new_tokens max_grad_norm lr_scheduler_config dist_timeout "
     "dp_size mp_shard_size cp_mode save_ckpt_as_hf dist_config.cp_mode dist_config.dcp_path dist_config.timeout dist_config.dp_size "
     "dist_config.mp_shard_size peft_config.lora_alpha peft_config.use_rslora peft_config.export_* peft_config.infer_dtype "
     "quant_config.quantization_type optim_config.lr optim_config.wd optim_config.momentum optim_config.nesterov "
     "optim_config.ns_steps optim_config.adamw_*"},
    {Effect::noted, "an adapter that is resumed is taken to have this file's rank and targets", "peft_config.adapter_name_or_path"},
    {Effect::refused, "the v1 trainer's context parallelism", "cp_size dist_config.cp_size", "1"},
    {Effect::refused, "the v1 trainer's DPO", "pref_* simpo_gamma dpo_label_smoothing ld_alpha"},
    {Effect::refused, "a key of the other trainer, under USE_V1=1,", "model_name_or_path finetuning_type stage dataset"},
    {Effect::refused, "DoRA under the v1 trainer", "peft_config.use_dora"},
    {Effect::refused, "resuming under the v1 trainer", "resume_from_checkpoint"},
    {Effect::refused, "offload to pageable memory", "dist_config.pin_memory", "true", true},
    {Effect::refused, "this option of the v1 trainer", "dist_config.* kernel_config.* quant_config.* peft_config.* init_config.* optim_config.*"},
});
// clang-format on

// The plugin that an object such as `dist_config` names, if it is one of these; or else it is refused.
std::string plugin_of(Translation& in, const std::string& object, std::string_view modelled) {
  const RecipeKey* key = in.recipe.find(object + ".name");
  std::string name = key != nullptr ? plain_text(key->value) : "";
  const auto is_member = [&](const RecipeKey& each) { return each.name.starts_with(object + '.'); };
  if (key == nullptr && std::ranges::any_of(in.recipe.keys, is_member)) in.reject(object, "it needs a `name`");
  if (key == nullptr || is_listed(name, modelled)) return name;
  in.refuse(key->name, "the v1 trainer's plugin " + quote(name));
  return {};
}

void read_v1_method(Translation& in) {
  const std::string method = plugin_of(in, "peft_config", "lora freeze");
  in.derive("use_peft", method == "lora", "peft_config.name");
  if (method == "freeze") {
    in.imply("freeze_trainable_layers", 2);
    in.give("freeze_trainable_layers", "peft_config.freeze_trainable_layers");
    in.give("freeze_trainable_modules", "peft_config.freeze_trainable_modules");
    in.give("freeze_extra_modules", "peft_config.freeze_extra_modules");
    in.give("upcast_trainable", "peft_config.cast_trainable_params_to_fp32");
  }
  if (method != "lora") return;
  in.imply("lora_r", 8);
  in.imply("lora_dropout", 0.05);
  in.imply("peft_in_script", true, " adds the adapters itself");
  in.give("lora_r", "peft_config.r");
  in.give("lora_dropout", "peft_config.lora_dropout");
  in.give("lora_modules_to_save", "peft_config.modules_to_save");
  const RecipeKey* targets = in.recipe.find("peft_config.target_modules");
  const bool all = targets == nullptr || targets->value == Value("all");
  in.derive("lora_target_modules", all ? Value("all-linear") : targets->value, "peft_config.target_modules");
}

void read_v1_quantization(Translation& in) {
  constexpr std::string_view bits = "quant_config.quantization_bit";
  const std::string plugin = plugin_of(in, "quant_config", "bnb auto");
  if (plugin.empty() || (plugin == "auto" && !in.has(bits))) return;
  if (in.choice(bits, "4 8", "4") == "8") return in.derive("load_in_8bit", true, bits);
  in.derive("load_in_4bit", true, "quant_config.name");
  const std::string dtype = in.choice("quant_config.compute_dtype", "float16 bfloat16 float32", "float16");
  in.derive("bnb_4bit_compute_dtype", dtype, "quant_config.compute_dtype");
  in.derive("bnb_4bit_quant_storage", dtype, "quant_config.compute_dtype");
  in.derive("bnb_4bit_use_double_quant", in.flag("quant_config.double_quantization", true),
            "quant_config.double_quantization");
}

void read_v1_sharding(Translation& in) {
  const std::string plugin = plugin_of(in, "dist_config", "fsdp2 deepspeed");
  if (plugin == "deepspeed") {
    if (!in.has("dist_config.config_file")) in.reject("dist_config.name", "DeepSpeed needs a `config_file`");
    return in.imply("bf16", true, " takes `auto` in DeepSpeed's config for bf16");
  }
  in.derive("bf16", in.flag("bf16", true), "bf16");
  if (plugin != "fsdp2") return;
  in.derive("fsdp", "full_shard auto_wrap", "dist_config.name");
  in.imply("fsdp_config.final_state_dict_type", "FULL_STATE_DICT", " gathers the finished model");
  in.give("fsdp_config.reshard_after_forward", "dist_config.reshard_after_forward");
  in.give("fsdp_config.offload_params", "dist_config.offload_params");
  in.give("parallelism_config.dp_replicate_size", "mp_replicate_size");
}

// The dynamic strategies fill a batch up to as many tokens as full rows would have.
void read_v1_batch(Translation& in) {
  in.imply("per_device_train_batch_size", 1);
  in.imply("gradient_accumulation_steps", 1);
  in.imply("dataloader_num_workers", 16);
  in.give("gradient_accumulation_steps", "global_batch_size");  // until the ranks are known
  const std::string strategy =
      in.choice("batching_strategy", "normal padding_free dynamic_batching dynamic_padding_free");
  const std::string attention = in.choice("flash_attn", "eager sdpa flash_attention_2", "sdpa");
  in.derive("attn_implementation", attention, "flash_attn");
  if (!strategy.ends_with("padding_free")) return;
  if (attention != "flash_attention_2") in.reject("batching_strategy", "it needs `flash_attn: flash_attention_2`");
  in.derive("padding_free", true, "batching_strategy");
}

void translate_v1_keys(Translation& in) {
  in.imply("model", "Qwen/Qwen3-4B-Instruct-2507");
  in.imply("trainer", "transformers", " fine-tunes unless its command says otherwise");
  in.imply("max_length", 2048);
  in.imply("dtype", "auto", " loads the checkpoint's dtype");
  in.imply("optim", "adamw_torch");
  in.imply("gradient_checkpointing", true);
  in.imply("gradient_checkpointing_kwargs.use_reentrant", false);
  in.imply("ddp_find_unused_parameters", false);
  in.imply("use_cache", true, " leaves the model's cache on");
  in.imply("save_strategy", in.is_on("save_steps") || in.is_on("save_epochs") ? "steps" : "no");
  if (in.choice("model_class", "llm cls other", "llm") != "llm")
    in.refuse("model_class", "this class under the v1 trainer");
  // Its command, and no key, says that it trains on pairs.
  const RecipeKey* data = in.recipe.find("train_dataset");
  for (const std::string& word : split(data != nullptr ? lowercase(plain_text(data->value)) : "", "/._-")) {
    if (is_listed(word, "dpo pair pairs prefs preference"))
      in.refuse("train_dataset", "the v1 trainer's DPO, which this data is for,");
  }
  plugin_of(in, "init_config", "init_on_default");
  // `auto` has kernels only for NPUs.
  if (plugin_of(in, "kernel_config", "auto liger_kernel") == "liger_kernel")
    in.derive("use_liger_kernel", true, "kernel_config.name");
  if (!plugin_of(in, "optim_config", "muon").empty()) in.derive("use_muon", true, "optim_config.name");
  read_v1_method(in);
  read_v1_quantization(in);
  read_v1_sharding(in);
  read_v1_batch(in);
}

bool respell_v1_fsdp(const Value& config, Value& theirs) {
  const auto* members = config.get<Value::Object>();
  const auto has_key = [](const Value::Member& member) {
    return is_listed(member.first, "reshard_after_forward offload_params") ||
           member.second == Value("TRANSFORMER_BASED_WRAP");
  };
  if (members == nullptr || !std::ranges::all_of(*members, has_key)) return false;
  for (const auto& [name, value] : *members) {
    if (!name.ends_with("wrap_policy")) theirs["dist_config"][name] = value;
  }
  return true;
}

bool respell_for_v1(std::string_view key, const Value& value, const Recipe& /*recipe*/, Value& theirs) {
  const bool on = !is_off(value);
  if (key == "use_peft" && on) {
    theirs["peft_config"]["name"] = "lora";
  } else if ((key == "use_peft" || key == "load_in_4bit") && !on) {
    theirs[key == "use_peft" ? "peft_config" : "quant_config"] = Value{};
  } else if (key == "lora_r" || key == "lora_dropout") {
    theirs["peft_config"][key == "lora_r" ? "r" : key] = value;
  } else if (key == "lora_target_modules") {
    theirs["peft_config"]["target_modules"] = value == Value("all-linear") ? Value("all") : value;
  } else if (on && (key == "load_in_4bit" || key == "load_in_8bit")) {
    theirs["quant_config"]["name"] = "bnb";
    theirs["quant_config"]["quantization_bit"] = key == "load_in_4bit" ? 4 : 8;
  } else if (key == "bnb_4bit_compute_dtype" || key == "bnb_4bit_quant_storage") {
    theirs["quant_config"]["compute_dtype"] = value;
  } else if (key == "bnb_4bit_use_double_quant") {
    theirs["quant_config"]["double_quantization"] = value;
  } else if (key == "use_liger_kernel") {
    theirs["kernel_config"]["name"] = on ? "liger_kernel" : "auto";
  } else if (key == "attn_implementation") {
    theirs["flash_attn"] = value;
  } else if ((key == "distributed_type" && value == Value("FSDP")) ||
             (key == "fsdp" && value == Value("full_shard auto_wrap"))) {
    theirs["dist_config"]["name"] = "fsdp2";
  } else {
    return key == "fsdp_config" && respell_v1_fsdp(value, theirs);
  }
  return true;
}

std::span<const LauncherKind> no_commands() { return {}; }

}  // namespace

constinit const Tool llamafactory_v1 = {
    .name = "llamafactory_v1",
    .title = "LLaMA-Factory v1",
    .spellings = v1_spellings,
    .shared = "trust_remote_code",
    .interpreted = v1_interpreted,
    .others = v1_others,
    .nested = "peft_config dist_config quant_config kernel_config init_config optim_config",
    .translate = translate_v1_keys,
    .respell = respell_for_v1,
    .deepspeed_files = llamafactory_deepspeed_files,
    .deepspeed_key = "dist_config.config_file",
    .recognises = is_llamafactory_v1,
    .commands = no_commands,
    .rules = &llamafactory_v1_rules};

bool is_llamafactory_v1(const Value& document) {
  const auto has = [&](std::string_view key) { return document.find(key) != nullptr; };
  constexpr std::array own = {"dist_config", "sample_backend", "batching_strategy", "init_config"};
  constexpr std::array common = {"cutoff_len", "train_dataset", "micro_batch_size", "kernel_config"};
  const auto owns = std::ranges::count_if(own, has);
  return !has("model_name_or_path") && !has("base_model") &&
         owns + std::ranges::count_if(common, has) >= (owns > 0 ? 2 : 3);
}

}  // namespace memplan
