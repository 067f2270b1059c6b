// ms-swift 4.6: arguments/ and trainers/arguments.py.
#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/json.h"
#include "base/text.h"
#include "input/recipes/translation.h"
#include "tools/swift/keys.h"
#include "tools/swift/swift.h"

namespace memplan {
namespace {

double swift_number(const Translation& in, std::string_view name) {
  if (!in.has(name)) return 0;
  const std::optional<double> number = parse_number(plain_text(in.recipe.find(name)->value));
  if (!number) in.reject(name, "expected a number");
  return *number;
}

void give_swift_object(Translation& in, std::string_view name) {
  const RecipeKey* key = in.recipe.find(name);
  if (key == nullptr) return;
  const Value object = swift_object(in, name);
  in.give(name, object.is_null() ? key->value : object, *key, Reader::arguments);
}

// Whether the loss is taken token by token, outside the model.
bool weighs_tokens(Translation& in) {
  const RecipeKey* scale = in.recipe.find("loss_scale");
  const bool binary = scale == nullptr || std::ranges::all_of(split(plain_text(scale->value), "+"), [](auto& part) {
                        return is_listed(part, "default last_round all base ignore_empty_think ignore_think_prefix");
                      });
  if (in.has("loss_type") && in.words("loss_type") != std::vector<std::string>{"cross_entropy"})
    in.refuse("loss_type", "this loss");
  return !in.flag("is_binary_loss_scale", binary) || in.flag("enable_dft_loss") || in.flag("enable_channel_loss") ||
         in.has("loss_type");
}

void read_swift_loss(Translation& in, bool compares) {
  const RecipeKey* scale = in.recipe.find("loss_scale");
  const bool scores_prompts = scale != nullptr && is_listed("all", join(split(plain_text(scale->value), "+"), " "));
  in.derive("swift_logits_to_keep", in.flag("use_logits_to_keep", true) && !scores_prompts,
            scores_prompts ? "loss_scale" : "use_logits_to_keep");
  if (swift_number(in, "router_aux_loss_coef") > 0) in.derive("output_router_logits", true, "router_aux_loss_coef");
  if (compares) return in.give("loss_type", "loss_type");
  if (!weighs_tokens(in)) return;
  in.derive("swift_loss_by_token", true, "loss_scale");
  if (in.is_on("label_smoothing_factor")) in.refuse("label_smoothing_factor", "smoothing beside weights for tokens");
}

void read_swift_trainer(Translation& in) {
  constexpr std::array only_of_rlhf = {"beta", "rpo_alpha", "ld_alpha", "loss_weights", "ref_model"};
  const bool compares = std::ranges::any_of(only_of_rlhf, [&](const char* key) { return in.has(key); });
  const std::string type = in.choice("rlhf_type", "dpo orpo cpo=simpo kto rm ppo grpo gkd", compares ? "dpo" : "");
  const bool generates = is_listed(type, "ppo grpo gkd");
  if (generates) in.refuse("rlhf_type", "ms-swift's own trainer for " + type);
  in.derive("trainer", type.empty() || generates ? "transformers" : type == "rm" ? "reward" : type, "rlhf_type");
  in.imply("model_in_script", true, " loads the model itself");
  if (type == "rm") in.imply("lora_task_type", "SEQ_CLS");
  const bool other_task = in.has("task_type") && in.recipe.find("task_type")->value != Value("causal_lm");
  if (type != "rm" && (other_task || (!in.has("task_type") && in.has("num_labels"))))
    in.refuse(other_task ? "task_type" : "num_labels", "a task other than predicting tokens");
  if (in.has("ref_model") && (!in.has("model") || in.recipe.find("ref_model")->value != in.recipe.find("model")->value))
    in.refuse("ref_model", "a reference model of its own");
  if (type == "kto" && in.flag("use_liger_kernel")) in.refuse("use_liger_kernel", "Liger under ms-swift's KTO");
  if (!generates) read_swift_loss(in, !type.empty());
  for (const std::string& callback : in.words("callbacks")) {
    if (!is_listed(callback, "early_stop graceful_exit perf_log"))
      in.refuse("callbacks", "the callback " + quote(callback));
  }
}

// Packed rows hold `packing_length` tokens, or one example that is longer.
void read_swift_rows(Translation& in) {
  in.imply("max_length", "unlimited", " keeps every row that the model can take");
  in.give("max_length", "max_length");
  if (!in.flag("train_dataloader_shuffle", true))
    in.derive("train_sampling_strategy", "sequential", "train_dataloader_shuffle");
  if (!in.flag("packing")) return in.give("padding_free", "padding_free");
  in.derive("packing", true, "packing");
  in.derive("padding_free", true, "packing");
  if (swift_number(in, "packing_length") > swift_number(in, "max_length")) {
    in.give("max_length", "packing_length");
  } else if (!in.has("max_length")) {
    in.give("max_length", "max_model_len");
    if (in.has("rope_scaling") && !in.has("max_model_len"))
      in.refuse("rope_scaling", "packing rows to a scaled length (give `max_length`)");
  }
}

void read_swift_loading(Translation& in) {
  in.imply("dtype", "auto", " loads the checkpoint's dtype");
  in.imply("use_cache", false);
  give_swift_object(in, "device_map");
  if (const RecipeKey* attention = in.recipe.find("attn_impl")) {
    const bool is_flash = attention->value == Value("flash_attn");
    in.derive("attn_implementation", is_flash ? Value("flash_attention_2") : attention->value, "attn_impl");
  }
  const std::string method = in.choice("quant_method", "bnb hqq eetq quanto fp8 awq gptq gptq_v2");
  if (is_listed(method, "hqq eetq quanto fp8")) in.refuse("quant_method", "quantizing by " + quote(method));
  if (method != "bnb") return;
  if (!in.has("quant_bits")) in.reject("quant_method", "it needs `quant_bits`");
  in.derive(in.choice("quant_bits", "4 8") == "4" ? Key("load_in_4bit") : Key("load_in_8bit"), true, "quant_bits");
  in.imply("bnb_4bit_use_double_quant", true);
  in.imply("bnb_4bit_quant_storage", "uint8");
}

// It evaluates whenever it saves, if it has rows to evaluate.
void read_swift_phases(Translation& in) {
  if (!in.flag("resume_only_model")) in.give("resume_from_checkpoint", "resume_from_checkpoint");
  const bool splits = swift_number(in, "split_dataset_ratio") > 0 && !in.flag("streaming");
  if (!splits && !in.is_on("val_dataset") && !in.is_on("cached_val_dataset")) return;
  in.imply("eval_strategy", "steps");
  in.give("eval_strategy", in.has("eval_strategy") ? "eval_strategy" : "save_strategy");
  in.give("eval_on_start", "eval_on_start");
}

void translate_swift_keys(Translation& in) {
  in.imply("per_device_train_batch_size", 1);
  in.imply("per_device_eval_batch_size", 1);
  in.imply("weight_decay", 0.1);
  in.imply("dataloader_num_workers", 1);
  in.imply("dataloader_persistent_workers", true);
  give_swift_object(in, "gradient_checkpointing_kwargs");
  give_swift_object(in, "accelerator_config");
  give_swift_object(in, "liger_kernel_config");
  read_swift_trainer(in);
  read_swift_loading(in);
  read_swift_tuner(in);
  read_swift_rows(in);
  read_swift_phases(in);
  read_swift_sharding(in);
  read_swift_variables(in);
}

// Keys that `translate` reads, and that take the same values as memplan's.
constexpr std::array renamed_by_swift = std::to_array<Spelling>({
    {"lora_rank", "lora_r"},
    {"target_modules", "lora_target_modules"},
    {"target_parameters", "lora_target_parameters"},
    {"modules_to_save", "lora_modules_to_save"},
    {"freeze_vit", "freeze_vision_tower"},
    {"freeze_aligner", "freeze_multi_modal_projector"},
    {"freeze_llm", "freeze_language_model"},
    {"max_pixels", "image_max_pixels"},
});

void respell_swift_bits(int bits, bool on, const Recipe& recipe, Value& theirs) {
  const RecipeKey* given = recipe.find("quant_bits");
  const bool ends =
      given != nullptr && plain_text(given->value) == std::to_string(bits) && theirs.find("quant_bits") == nullptr;
  if (!on && !ends) return;
  theirs["quant_method"] = on ? Value("bnb") : Value{};
  theirs["quant_bits"] = on ? Value(bits) : Value{};
}

bool respell_for_swift(std::string_view key, const Value& value, const Recipe& recipe, Value& theirs) {
  const bool on = !is_off(value);
  const auto* const renamed = std::ranges::find(renamed_by_swift, key, &Spelling::ours);
  if (renamed != renamed_by_swift.end()) {
    theirs[renamed->theirs] = value;
  } else if (key == "use_peft") {
    theirs[recipe.find("train_type") != nullptr ? "train_type" : "tuner_type"] = on ? "lora" : "full";
  } else if (key == "load_in_4bit" || key == "load_in_8bit") {
    respell_swift_bits(key == "load_in_4bit" ? 4 : 8, on, recipe, theirs);
  } else if (key == "attn_implementation") {
    theirs["attn_impl"] = value == Value("flash_attention_2") ? Value("flash_attn") : value;
  } else if (key == "trainer") {
    const bool is_plain = is_listed(plain_text(value), "transformers trainer sft");
    theirs["rlhf_type"] = is_plain ? Value{} : value == Value("reward") ? Value("rm") : value;
  } else if (key == "max_length" && recipe.find("packing_length") != nullptr) {
    theirs["max_length"] = value;
    theirs["packing_length"] = value;
  } else {
    return false;
  }
  return true;
}

bool is_swift_config(const Value& document) {
  const auto has = [&](std::string_view key) { return document.find(key) != nullptr; };
  if (has("tuner_type") || has("rlhf_type")) return has("model") || has("dataset");
  // Other scripts have one or another of these.
  constexpr std::array common = {"train_type", "attn_impl", "split_dataset_ratio", "freeze_vit", "model_author"};
  return has("model") && has("dataset") && std::ranges::any_of(common, has);
}

}  // namespace

Value swift_object(const Translation& in, std::string_view name) {
  const RecipeKey* key = in.recipe.find(name);
  if (key == nullptr) return {};
  if (key->value.get<Value::Object>() != nullptr) return key->value;
  const auto* text = key->value.get<std::string>();
  return text != nullptr && trim(*text).starts_with('{') ? parse_json(*text, key->where()) : Value{};
}

constinit const Tool ms_swift = {.name = "ms_swift",
                                 .title = "ms-swift",
                                 .spellings = swift_keys::spellings,
                                 .shared = swift_keys::shared,
                                 .interpreted = swift_keys::interpreted,
                                 .others = swift_keys::others,
                                 .nested = "ENV",
                                 .translate = translate_swift_keys,
                                 .respell = respell_for_swift,
                                 .deepspeed_config = swift_deepspeed_config,
                                 .minds_unknown_keys = true,
                                 .recognises = is_swift_config,
                                 .commands = swift_commands,
                                 .read_script = read_swift_script,
                                 .rules = &swift_rules};

}  // namespace memplan
