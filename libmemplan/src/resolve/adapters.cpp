// LoRA: its rank, its targets, and who applies it.
#include <algorithm>
#include <utility>

#include "base/text.h"
#include "resolve/resolver.h"
#include "resolve/target_pattern.h"
#include "spec/behaviour/defaults.h"

namespace memplan {
namespace {

void read_targets(Resolver& resolver, Lora& lora) {
  lora.targets = resolver.settings.words("lora_target_modules");
  lora.target_parameters = resolver.settings.words("lora_target_parameters");
  const Architecture& model = resolver.job.architecture;
  if (lora.targets.size() == 1 && !model.towers.empty() && !resolver.job.weights.skips_towers) {
    if (auto names = targets_in_every_layer(lora.targets[0], model.paths.decoder)) {
      lora.targets = std::move(*names);
      lora.spares_towers = true;
    }
  }
  for (const std::string& target : lora.targets) {
    if (target.find_first_of("*|()[]\\^$+?") != std::string::npos) {
      resolver.refuse("lora_target_modules", "a regular expression, in place of module names,");
    }
  }
  lora.all_linear = std::erase_if(lora.targets, [](const std::string& target) {
                      return same_ignoring_case(target, "all-linear");
                    }) > 0;
  if (lora.all_linear) lora.targets.clear();
  if (!lora.all_linear && lora.targets.empty() && lora.target_parameters.empty()) {
    const std::vector<std::string>& usual = resolver.job.architecture.default_lora_targets;
    const bool nameable = !usual.empty() && usual.size() <= 4;  // a wrapper's are a list of paths
    resolver.assume("lora_target_modules", nameable ? Value(Value::Array(usual.begin(), usual.end())) : Value{},
                    "PEFT's default for the family");
  }
}

}  // namespace

void resolve_lora(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  if (!settings.given<bool>("use_peft").value_or(settings.flag("peft_in_script"))) {
    const Entry* stray = settings.has("lora_r") ? settings.find("lora_r") : settings.find("lora_target_modules");
    if (!settings.has("use_peft")) resolver.reaches_nothing(stray, "`use_peft` is not set: every weight is trained");
    return;
  }
  if (!resolver.job.weights.trained_patterns.empty()) {
    resolver.reaches_nothing(settings.find("trainable_modules"), "PEFT freezes all but its adapters");
    resolver.job.weights.trained_patterns.clear();
  }
  const std::string task = lowercase(settings.text("lora_task_type"));
  if (!task.ends_with("causal_lm") && !(task.ends_with("seq_cls") && resolver.job.training.trainer.trains_reward)) {
    resolver.refuse("lora_task_type", "the task " + quote(settings.text("lora_task_type")));
  }
  if (clones_chat_template(resolver)) {
    resolver.refuse("chat_template_path", "training the tokens of another model's template beside adapters");
  }
  Lora& lora = resolver.job.lora.emplace();
  lora.rank = settings.integer("lora_r");
  resolver.assume_default("lora_r", "TRL's default");
  lora.has_dropout_module = settings.number("lora_dropout") > 0;
  if (!resolver.job.training.dropout_disabled) {
    lora.dropout = settings.number("lora_dropout");
    resolver.assume_default("lora_dropout", "TRL's default");
  }
  read_targets(resolver, lora);
  lora.modules_to_save = settings.words("lora_modules_to_save");
  if (resolver.job.training.trainer.has_score_head) lora.modules_to_save.emplace_back("score");  // PEFT adds it
  lora.dora = settings.flag("use_dora");
  lora.autocast_adapter_dtype = settings.flag("autocast_adapter_dtype");
  lora.applied_by_script = settings.flag("peft_in_script") || !resolver.uses_trl();
  resolver.conflicts.peft_model_and_config = resolver.uses_trl() && lora.applied_by_script &&
                                             settings.flag("passes_peft_config") &&
                                             trl_rejects_peft_model_and_config(resolver.stack);
}

}  // namespace memplan
