// LoRA: its rank, its targets, and who applies it.
#include <algorithm>
#include <utility>

#include "base/name_pattern.h"
#include "base/text.h"
#include "resolve/resolver.h"
#include "spec/behaviour/adapters.h"
#include "spec/behaviour/defaults.h"

namespace memplan {
namespace {

struct ModuleChoice {
  std::vector<std::string> names;
  std::string pattern;
};

// PEFT takes a string for a regular expression, and a list for names. Flags have no such difference, so there it is
// the text that tells.
ModuleChoice modules_chosen_by(Resolver& resolver, Key key) {
  const Entry* entry = resolver.settings.find(key);
  if (entry == nullptr) return {};
  const bool of_peft = entry->spelling.starts_with("peft_config.") || entry->spelling.starts_with("lora_config.") ||
                       resolver.tool.hands_targets_to_peft;
  const auto* text = entry->value.get<std::string>();
  if (text != nullptr && (of_peft || has_pattern_syntax(*text))) return {.pattern = *text};
  std::vector<std::string> names = text != nullptr ? split(*text, ", \t\n") : words_in(entry->value);
  if (names.size() == 1 && !of_peft && !uses_tool(resolver.job.training) &&
      !same_ignoring_case(names[0], "all-linear")) {
    const bool by_trl = resolver.runs_script_of_trl() && trl_makes_pattern_of_lone_name(resolver.stack);
    if (by_trl || has_pattern_syntax(names[0])) return {.pattern = names[0]};
  }
  if (const auto stray = std::ranges::find_if(names, has_pattern_syntax); stray != names.end()) {
    resolver.notice("pattern-in-list", resolver.where(key) + ": in a list PEFT takes " + quote(*stray) +
                                           " for a name, which no module has; a regular expression must stand alone");
  }
  return {.names = std::move(names)};
}

void read_modules(Resolver& resolver, Key key, std::vector<std::string>& names, std::string& pattern) {
  ModuleChoice choice = modules_chosen_by(resolver, key);
  names = std::move(choice.names);
  pattern = std::move(choice.pattern);
  if (pattern.empty()) return;
  const Job& job = resolver.job;
  if (!job.architecture.towers.empty() && wrappers_have_old_paths(job.stack))
    resolver.refuse(key, "a regular expression for the paths of a vision model before transformers 4.52");
}

// Whether a pattern's first letters rule out the start that PEFT gives every name.
bool misses_peft_model(std::string_view pattern) {
  constexpr std::string_view start = "^base_model";
  const std::size_t special = pattern.find_first_of("\\$*+?()[]{}.");
  const std::size_t certain = std::min(special == std::string_view::npos ? pattern.size() : special - 1, start.size());
  return pattern.starts_with('^') && pattern.find('|') == std::string_view::npos &&
         pattern.substr(0, certain) != start.substr(0, certain);
}

void read_unfrozen(Resolver& resolver, Lora& lora) {
  std::vector<std::string> patterns = std::exchange(resolver.job.weights.trained_patterns, {});
  if (patterns.empty()) return;
  if (!resolver.tool.freezes_after_adapters || !lora.applied_by_script)
    return resolver.reaches_nothing(resolver.settings.find("trainable_modules"), "PEFT freezes all but its adapters");
  if (std::ranges::all_of(patterns, misses_peft_model)) {
    resolver.notice("nothing-trained",
                    resolver.where("trainable_modules") +
                        ": beside an adapter every name starts with `base_model.model.`, so these match nothing: the "
                        "adapters are frozen too, and the job trains nothing");
  }
  lora.unfrozen = std::move(patterns);
}

void read_targets(Resolver& resolver, Lora& lora) {
  read_modules(resolver, "lora_target_modules", lora.targets, lora.target_pattern);
  read_modules(resolver, "lora_exclude_modules", lora.excluded, lora.excluded_pattern);
  lora.target_parameters = resolver.settings.words("lora_target_parameters");
  lora.all_linear = std::erase_if(lora.targets, [](const std::string& target) {
                      return same_ignoring_case(target, "all-linear");
                    }) > 0;
  if (lora.all_linear) lora.targets.clear();
  if (!lora.all_linear && lora.targets.empty() && lora.target_pattern.empty() && lora.target_parameters.empty()) {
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
  read_lora_variants(resolver, lora);
  read_unfrozen(resolver, lora);
  resolver.conflicts.peft_model_and_config = resolver.uses_trl() && lora.applied_by_script &&
                                             settings.flag("passes_peft_config") &&
                                             trl_rejects_peft_model_and_config(resolver.stack);
}

}  // namespace memplan
