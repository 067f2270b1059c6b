// Before accelerate 1.5, the FSDP and DeepSpeed keys of its config file overwrite the options of `accelerate launch`.
#include <fmt/core.h>

#include <algorithm>

#include "resolve/resolver.h"
#include "spec/behaviour/defaults.h"

namespace memplan {
namespace {

bool holds_launch_options(const Layer& layer) {
  return std::any_of(layer.entries.begin(), layer.entries.end(), [](const Entry& entry) {
    return entry.spelling == "launcher" && entry.value == Value("accelerate");
  });
}

const Entry* config_entry_behind(const Entry& option, const Settings& settings) {
  const Entry* found = nullptr;
  for (const Entry* entry : settings.entries()) {
    if (entry == &option) break;
    if (entry->setting == option.setting && entry->reader == Reader::launcher) found = entry;
  }
  return found != nullptr && found->value != option.value ? found : nullptr;
}

}  // namespace

void prefer_config_to_launch_options(Resolver& resolver) {
  if (launch_options_override_config(resolver.stack)) return;
  const Request& request = resolver.request();
  std::optional<Request> changed;
  for (const auto& layer : request.layers()) {
    if (!holds_launch_options(*layer)) continue;
    for (const Entry& option : layer->entries) {
      const bool is_option = option.setting != nullptr && option.setting->type != Type::file &&
                             option.reader == Reader::launcher && !option.spelling.starts_with("fsdp_config.");
      if (!is_option || resolver.settings.find(Key(*option.setting), Reader::launcher) != &option) continue;
      const Entry* config = config_entry_behind(option, resolver.settings);
      if (config == nullptr) continue;
      if (!changed) changed = request;
      Value value = config->value;
      value.set_line(config->line);
      changed->add_layer(Value::Object{{config->spelling, value}},
                         {.source = config->source, .reader = Reader::launcher});
      changed->add_notice(
          {"setting-reaches-nothing",
           fmt::format("{}: reaches nothing, since this accelerate prefers {}", option.where(), config->where())});
    }
  }
  if (changed) resolver.amend(std::move(*changed));
}

}  // namespace memplan
