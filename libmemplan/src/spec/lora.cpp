#include "spec/lora.h"

#include <algorithm>
#include <cctype>

#include "base/name_pattern.h"

namespace memplan {
namespace {

bool has_layer_number(const std::string& target) {
  const auto starts_number = [](char before, unsigned char c) { return before == '.' && std::isdigit(c) != 0; };
  const std::string dotted = '.' + target;
  return std::ranges::adjacent_find(dotted, starts_number) != dotted.end();
}

}  // namespace

bool may_differ_by_layer(const Lora& lora) {
  return !lora.target_pattern.empty() || !lora.excluded_pattern.empty() || !lora.layers.empty() ||
         !lora.ranks.empty() || !lora.unfrozen.empty() || std::ranges::any_of(lora.targets, has_layer_number) ||
         std::ranges::any_of(lora.excluded, has_layer_number) ||
         std::ranges::any_of(lora.modules_to_save, has_layer_number);
}

bool targets_path(const Lora& lora, const std::string& path) {
  if (!lora.target_pattern.empty()) return NamePattern(lora.target_pattern, "lora_target_modules").matches(path);
  return std::ranges::any_of(lora.targets,
                             [&](const std::string& name) { return path == name || path.ends_with('.' + name); });
}

}  // namespace memplan
