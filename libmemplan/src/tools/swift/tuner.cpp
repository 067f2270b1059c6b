// What ms-swift trains (pipelines/train/tuner.py).
#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "input/recipes/translation.h"
#include "tools/swift/swift.h"

namespace memplan {
namespace {

void refuse_swift_shorthands(Translation& in, std::string_view key) {
  const std::vector<std::string> names = in.words(key);
  for (const std::string& name : names) {
    if (is_listed(name, "all-embedding all-norm") || (name == "all-linear" && names.size() > 1))
      in.refuse(key, quote(name) + " here (name the modules)");
  }
}

// Returns whether the `freeze_` switches choose among the targets, as they do only for `all-linear`.
bool read_swift_targets(Translation& in) {
  if (const RecipeKey* pattern = in.recipe.find("target_regex")) {
    in.derive("lora_target_modules", pattern->value, "target_regex");
    return false;
  }
  refuse_swift_shorthands(in, "target_modules");
  const std::vector<std::string> names =
      in.has("target_modules") ? in.words("target_modules") : split("all-linear", " ");
  in.derive("lora_target_modules", Value::Array(names.begin(), names.end()), "target_modules");
  return names == std::vector<std::string>{"all-linear"};
}

void read_swift_lora(Translation& in) {
  in.imply("lora_r", 8);
  in.imply("lora_dropout", 0.05);
  in.imply("peft_in_script", true, " adds the adapters itself");
  in.give("lora_r", "lora_rank");
  in.give("lora_dropout", "lora_dropout");
  in.give("use_dora", "use_dora");
  in.give("lora_target_parameters", "target_parameters");
  refuse_swift_shorthands(in, "modules_to_save");
  in.give("lora_modules_to_save", "modules_to_save");
  // It widens any that are fp16.
  if (in.choice("lora_dtype", "float16 bfloat16 float32") == "bfloat16")
    in.derive("autocast_adapter_dtype", false, "lora_dtype");
  const RecipeKey* start = in.recipe.find("init_weights");
  if (start != nullptr && !is_listed(lowercase(plain_text(start->value)), "true false"))
    in.give("init_lora_weights", "init_weights");
}

// Of its ways to freeze, only this is modelled: everything, and then not what is named.
void read_swift_freezing(Translation& in) {
  const RecipeKey* ratio = in.recipe.find("freeze_parameters_ratio");
  const bool freezes_all = ratio != nullptr && parse_number(plain_text(ratio->value)) == 1.0;
  if (freezes_all && in.is_on("trainable_parameters") && !in.has("trainable_parameters_regex")) {
    Value::Array patterns;
    for (const std::string& prefix : in.words("trainable_parameters")) patterns.emplace_back('^' + prefix);
    return in.derive("trainable_modules", patterns, "trainable_parameters");
  }
  if (freezes_all && in.has("trainable_parameters_regex") && !in.is_on("trainable_parameters"))
    return in.give("trainable_modules", "trainable_parameters_regex");
  for (const std::string_view key : {"freeze_parameters_ratio", "freeze_parameters", "freeze_parameters_regex",
                                     "trainable_parameters", "trainable_parameters_regex"}) {
    if (in.is_on(key)) in.refuse(key, "this way to choose what is trained");
  }
}

}  // namespace

void read_swift_tuner(Translation& in) {
  const std::string_view key = in.has("train_type") && !in.has("tuner_type") ? "train_type" : "tuner_type";
  const std::string type = in.has(key) ? plain_text(in.recipe.find(key)->value) : "lora";
  if (!is_listed(type, "lora full")) in.refuse(key, "the tuner " + quote(type));
  in.derive("use_peft", type != "full", key);
  type == "full" ? read_swift_freezing(in) : read_swift_lora(in);
  const bool obeys_switches = type == "full" || read_swift_targets(in);
  const bool tower = obeys_switches && in.flag("freeze_vit", true);
  const bool aligner = obeys_switches && in.flag("freeze_aligner", true);
  in.derive("freeze_vision_tower", tower, "freeze_vit");
  in.derive("freeze_multi_modal_projector", aligner, "freeze_aligner");
  if (obeys_switches) in.give("freeze_language_model", "freeze_llm");
  const bool checkpoints = in.flag("gradient_checkpointing", true);
  if (!(tower && aligner) && in.flag("vit_gradient_checkpointing", checkpoints) != checkpoints)
    in.refuse("vit_gradient_checkpointing", "checkpointing a trained tower unlike the language model");
}

}  // namespace memplan
