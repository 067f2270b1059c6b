#include "weights/lora_targets.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "spec/behaviour/adapters.h"

namespace memplan {
namespace {

bool ends_with_any(std::string_view path, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return path.ends_with(name) && (path.size() == name.size() || path[path.size() - name.size() - 1] == '.');
  });
}

std::optional<std::int64_t> index_in(std::string_view name) {
  std::int64_t index = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
  return error == std::errc() && end == name.data() + name.size() ? std::optional(index) : std::nullopt;
}

}  // namespace

std::string name_in_release(const Module& module) {
  std::string path = module.path();
  if (module.spec().skips_towers) {  // the class that builds the language model alone has no wrapper around it
    constexpr std::string_view wrapper = "language_model.";
    const std::size_t at = path.find(wrapper);
    return at == std::string::npos ? path : path.erase(at, wrapper.size());
  }
  if (!image_encoders_are_nested(module.process().stack())) return path;
  for (const Module* above = module.parent(); above != nullptr; above = above->parent()) {
    if (is_listed(above->class_name(), "SiglipVisionModel CLIPVisionModel") && !module.spec().architecture.learned)
      return path.insert(above->path().size(), ".vision_model");
  }
  return path;
}

bool has_no_lora_target(const CausalLm& model, const Lora& lora) {
  return lora.targets.empty() && model.architecture().default_lora_targets.empty() && !lora.all_linear &&
         lora.target_pattern.empty() && lora.target_parameters.empty();
}

LoraTargets::LoraTargets(const Job& job, const CausalLm& model, const Lora& lora)
    : stack_(job.stack),
      model_(model),
      lora_(lora),
      names_(lora.targets.empty() ? model.architecture().default_lora_targets : lora.targets),
      all_linear_(lora.all_linear || has_no_lora_target(model, lora)) {
  if (!lora.target_pattern.empty()) pattern_.emplace(lora.target_pattern, "lora_target_modules");
  if (!lora.excluded_pattern.empty()) excluded_.emplace(lora.excluded_pattern, "lora_exclude_modules");
  std::size_t cost = 0;
  for (const RankOverride& given : lora.ranks) {
    cost += ranks_.emplace_back(NamePattern(given.pattern, "lora_rank_pattern"), given.rank).first.cost();
    check_pattern_cost(cost, "lora_rank_pattern");
  }
  for (const std::string& list : lora.layer_lists) {
    cost += layer_lists_.emplace_back(list, "layers_pattern").cost();
    check_pattern_cost(cost, "layers_pattern");
  }
}

bool LoraTargets::wants(const Module& module) const {
  if (module.parent() == nullptr) return false;
  if (all_linear_ && (module.kind() != ModuleKind::linear || &module == &model_.head())) return false;
  const std::string renamed = model_.architecture().towers.empty() ? std::string() : name_in_release(module);
  const std::string& path = renamed.empty() ? module.path() : renamed;
  const bool named = all_linear_ || (pattern_ ? pattern_->matches(path) : ends_with_any(path, names_));
  if (!named || excludes(path)) return false;
  return lora_.layers.empty() || std::ranges::count(names_, path) > 0 || is_in_chosen_layer(path);
}

bool LoraTargets::excludes(const std::string& path) const {
  return excluded_ ? excluded_->matches(path) : ends_with_any(path, lora_.excluded);
}

// A layer's number follows the name of a list, which is not the path's first, and is not its last name.
bool LoraTargets::is_in_chosen_layer(std::string_view path) const {
  const std::vector<std::string> names = split(path, ".");
  std::optional<std::int64_t> layer;
  for (std::size_t i = 2; i + 1 < names.size(); ++i) {
    const auto names_list = [&](const NamePattern& list) { return list.matches(names[i - 1]); };
    if (!index_in(names[i]) || (!layer_lists_.empty() && std::ranges::none_of(layer_lists_, names_list))) continue;
    if (!layer || peft_takes_last_index_for_layer(stack_)) layer = index_in(names[i]);
  }
  return layer && std::ranges::count(lora_.layers, *layer) > 0;
}

std::optional<std::int64_t> LoraTargets::own_rank(const std::string& path) const {
  for (const auto& [pattern, rank] : ranks_) {
    for (std::string_view end = path;; end.remove_prefix(end.find('.') + 1)) {
      if (pattern.matches(end)) return rank;
      if (pattern.is_anchored() || end.find('.') == std::string_view::npos) break;
    }
  }
  return std::nullopt;
}

std::string LoraTargets::in_words() const { return pattern_ ? lora_.target_pattern : join(names_, ", "); }

}  // namespace memplan
