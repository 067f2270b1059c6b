// How a request holds a tool's recipe: one layer, translated anew whenever one of its keys changes.
#include "input/request.h"

#include <algorithm>
#include <utility>

#include "input/foreign_tools.h"
#include "input/recipes/tool.h"

namespace memplan {
namespace {

// The tool reads only its own key for a setting, so that one holds.
std::vector<Notice> drop_second_spellings(const Tool& tool, Value::Object& members, const std::string& source) {
  std::vector<Notice> conflicts;
  for (const Spelling& row : tool.spellings) {
    const auto own = std::ranges::find(members, row.theirs, &Value::Member::first);
    if (own == members.end()) continue;
    const Entry kept{.spelling = own->first, .value = own->second};
    std::erase_if(members, [&](const Value::Member& member) {
      const Setting* setting = meaning_of(member.first).setting;
      if (member.first == row.theirs || setting == nullptr || setting->name != row.ours) return false;
      if (member.second != kept.value) {
        conflicts.push_back(
            conflict_between(kept, {.spelling = member.first, .source = source, .line = member.second.line()}));
      }
      return true;
    });
  }
  return conflicts;
}

}  // namespace

void Request::add_recipe(const Tool& tool, const Value& keys, const LayerOptions& origin, const Value& overrides,
                         const std::string& command_source) {
  if (const auto sign = foreign_sign_in(keys)) return refuse_foreign(*sign, origin.source, *this);
  Recipe recipe{&tool, origin.source, origin.folder};
  recipe.merge(keys, origin.source);
  if (!overrides.is_null()) recipe.merge(overrides, command_source);
  layers_.push_back(std::make_shared<const Layer>(translate(std::move(recipe), environment_)));
}

// It goes below all other layers, since it holds only the tool's defaults.
bool Request::start_named_recipe(const Value& settings, const LayerOptions& options) {
  const Value* named = settings.find("tool");
  if (named == nullptr || recipe() != nullptr) return false;
  for (const Entry& entry : read_layer(Value::Object{{"tool", *named}}, options, environment_).entries) {
    for (const Tool* tool : known_tools()) {
      if (entry.value != Value(tool->name)) continue;
      layers_.insert(layers_.begin(),
                     std::make_shared<const Layer>(translate({tool, options.source, options.folder}, environment_)));
      return true;
    }
  }
  return false;
}

const Recipe* Request::recipe() const {
  const auto last =
      std::find_if(layers_.rbegin(), layers_.rend(), [](const auto& layer) { return layer->recipe != nullptr; });
  return last != layers_.rend() ? (*last)->recipe.get() : nullptr;
}

bool Request::is_tools_own(const std::string& key) const {
  if (recipe() == nullptr || key.starts_with("deepspeed.")) return false;
  Value settings = Value::Object{{key.substr(0, key.find('.')), Value()}};
  return !is_off(take_in_tool_words(*recipe(), settings));
}

std::string Request::name_for(const std::string& key) const {
  if (recipe() == nullptr) return key;
  const std::span<const Spelling> spellings = recipe()->tool->spellings;
  const auto row = std::ranges::find(spellings, key, &Spelling::theirs);
  return row != spellings.end() ? std::string(row->ours) : key;
}

Value Request::change_recipe(Value settings, const std::string& source) {
  const Recipe* old = recipe();
  if (old == nullptr || settings.get<Value::Object>() == nullptr) return settings;
  std::vector<Notice> conflicts = drop_second_spellings(*old->tool, *settings.get<Value::Object>(), source);
  const Value theirs = take_in_tool_words(*old, settings);
  if (is_off(theirs)) return settings;
  Recipe changed = *old;
  const std::vector<std::string> names = changed.merge(theirs, source);
  const auto layer = std::make_shared<const Layer>(translate(std::move(changed), environment_));
  *std::ranges::find(layers_, old, [](const auto& each) { return each->recipe.get(); }) = layer;
  // The change also overrides what was given after the recipe.
  for (auto later = std::ranges::find(layers_, layer) + 1; later != layers_.end(); ++later) {
    Layer rest = **later;
    const auto is_changed = [&](const Entry& entry) {
      return std::ranges::any_of(layer->entries, [&](const Entry& ours) {
        return ours.setting != nullptr && ours.setting == entry.setting && std::ranges::count(names, ours.spelling) > 0;
      });
    };
    if (std::erase_if(rest.entries, is_changed) > 0) *later = std::make_shared<const Layer>(std::move(rest));
  }
  for (Notice& conflict : conflicts) add_notice(std::move(conflict));
  return settings;
}

}  // namespace memplan
