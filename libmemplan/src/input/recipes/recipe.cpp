#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/errors.h"
#include "base/nearest.h"
#include "base/text.h"
#include "input/document.h"
#include "input/recipes/translation.h"
#include "input/suspect_keys.h"

namespace memplan {
namespace {

constexpr std::size_t most_unknown_keys = 20;  // that get a notice each

const Spelling* find_spelling(std::span<const Spelling> rows, std::string_view Spelling::*side, std::string_view name) {
  const auto found = std::ranges::find(rows, name, side);
  return found != rows.end() ? &*found : nullptr;
}

const OtherKeys* find_other(const Tool& tool, std::string_view name) {
  const auto found =
      std::ranges::find_if(tool.others, [&](const OtherKeys& keys) { return lists_key(name, keys.names); });
  return found != tool.others.end() ? &*found : nullptr;
}

bool is_modelled(const Tool& tool, std::string_view name) {
  return lists_key(name, tool.shared) || lists_key(name, tool.interpreted) || lists_key(name, tool.nested) ||
         find_spelling(tool.spellings, &Spelling::theirs, name) != nullptr;
}

// Axolotl takes FSDP's keys with accelerate's prefix too.
std::string without_fsdp_prefix(std::string_view name) {
  constexpr std::string_view prefixed = "fsdp_config.fsdp_";
  return name.starts_with(prefixed) ? "fsdp_config." + std::string(name.substr(prefixed.size())) : std::string(name);
}

std::string suggest(const Tool& tool, std::string_view name) {
  std::vector<std::string> names = split(tool.shared, " ");
  const auto add = [&](std::string_view word) {
    if (!word.ends_with('*')) names.emplace_back(word);
  };
  for (const Spelling& row : tool.spellings) add(row.theirs);
  for_each_word(tool.interpreted, ' ', add);
  for (const OtherKeys& keys : tool.others) for_each_word(keys.names, ' ', add);
  const Setting* ours = meaning_of(name).setting;
  const Spelling* row = ours != nullptr ? find_spelling(tool.spellings, &Spelling::ours, ours->name) : nullptr;
  return row != nullptr ? fmt::format("; did you mean '{}'?", row->theirs) : did_you_mean(name, names);
}

// False if the key is unknown.
bool read_by_tables(Translation& translation, const RecipeKey& key) {
  const Tool& tool = *translation.recipe.tool;
  if (const Spelling* row = find_spelling(tool.spellings, &Spelling::theirs, key.name)) {
    translation.give(row->ours, key.value, key);
  } else if (lists_key(key.name, tool.shared)) {
    translation.give(key.name, key.value, key, Reader::arguments);
  } else if (is_modelled(tool, key.name)) {
    return true;
  } else if (const OtherKeys* other = find_other(tool, key.name)) {
    const bool is_idle = other->only_null_is_off ? is_listed(lowercase(plain_text(key.value)), other->also_off)
                                                 : is_off(key.value, other->also_off);
    if (other->effect == Effect::harmless || is_idle) return true;
    if (other->effect == Effect::refused) {
      translation.refuse(key.name, other->what);
    } else {
      translation.notice("not-counted", key.name, other->what);
    }
  } else if (meaning_of(key.name).other != nullptr) {
    translation.give(key.name, key.value, key);
  } else {
    return false;
  }
  return true;
}

// Recipes name the tool's own DeepSpeed files by a path in its repository, where memplan is seldom run.
void read_named_deepspeed(Translation& translation) {
  const Tool& tool = *translation.recipe.tool;
  const RecipeKey* key = translation.recipe.find(tool.deepspeed_key);
  if (key == nullptr) return;
  if (const Value own = tool.deepspeed_config != nullptr ? tool.deepspeed_config(translation) : Value{}; !own.is_null())
    return translation.give("deepspeed", own, *key);
  if (const auto* name = key->value.get<std::string>()) {
    const std::filesystem::path path = locate(*name, translation.recipe.folder, translation.environment);
    const Spelling* shipped = find_spelling(tool.deepspeed_files, &Spelling::theirs, path.filename().string());
    if (shipped != nullptr && !translation.environment.exists(path)) {
      translation.notice(
          "shipped-file", key->name,
          fmt::format("there is no file {}, so it is taken to be the one that {} ships", quote(*name), tool.title));
      translation.give("deepspeed", Value::Object{{"gradient_clipping", "auto"}}, *key);
      for_each_word(shipped->ours, ' ', [&](std::string_view pair) {
        const std::string_view inner = pair.substr(0, pair.find('='));
        const std::string setting =
            "deepspeed." + std::string(inner.starts_with('.') ? "zero_optimization" : "") + std::string(inner);
        translation.give(setting, pair.substr(inner.size() + 1), {setting, {}, *name});
      });
      return;
    }
  }
  translation.give("deepspeed", key->value, *key);
}

// A change to one of a nested object's members, under the name that the user gave that member.
Value in_given_spellings(const Recipe& recipe, const std::string& object, const Value& value) {
  const auto* members = value.get<Value::Object>();
  if (members == nullptr) return value;
  Value result = Value::Object{};
  for (const auto& [name, member] : *members) {
    const RecipeKey* given = recipe.find(object + '.' + name);
    result[(given != nullptr ? given->name : without_fsdp_prefix(object + '.' + name)).substr(object.size() + 1)] =
        member;
  }
  return result;
}

}  // namespace

std::string RecipeKey::where() const { return Entry{.spelling = name, .source = source, .line = value.line()}.where(); }

const RecipeKey* Recipe::find(std::string_view name) const {
  const std::string wanted = without_fsdp_prefix(name);
  const auto found = std::ranges::find_if(keys, [&](const RecipeKey& key) {
    return key.name == wanted || (key.name.starts_with("fsdp_config.") && without_fsdp_prefix(key.name) == wanted);
  });
  return found != keys.end() ? &*found : nullptr;
}

std::vector<std::string> Recipe::merge(const Value& settings, const std::string& from) {
  std::vector<std::string> names;
  const auto set = [&](const std::string& name, const Value& value) {
    if (names.size() == limits::settings) {
      throw InputError(fmt::format("{}: more than the limit of {} keys", place(from, value.line()), limits::settings));
    }
    const std::string plain = without_fsdp_prefix(name);
    const std::string inside = name + '.';
    std::erase_if(keys, [&](const RecipeKey& key) {
      return key.name.starts_with(inside) || without_fsdp_prefix(key.name) == plain;
    });
    if (!value.is_null() && value != Value("")) keys.push_back({name, value, from});
    names.push_back(name);
  };
  for (const auto& [name, value] : *settings.get<Value::Object>()) {
    const auto* members = value.get<Value::Object>();
    if (!lists_key(name, tool->nested) || is_off(value)) {
      set(name, value);
    } else if (members == nullptr) {
      throw InputError(RecipeKey{name, value, from}.where() + ": expected an object of keys");
    } else {
      for (const auto& [inner, member] : *members) set(name + '.' + inner, member);
    }
  }
  return names;
}

Layer translate(Recipe recipe, const Environment& environment) {
  const Tool& tool = *recipe.tool;
  Translation translation(recipe, environment);
  translation.imply("tool", tool.name, "'s keys are in " + place(recipe.source, 0));
  const Refusals& refusals = translation.refusals();
  refusals.tolerate([&] { tool.translate(translation); });
  std::size_t unknown = 0;
  std::size_t suspect = 0;
  for (const RecipeKey& key : recipe.keys) {
    bool known = true;
    refusals.tolerate([&] { known = read_by_tables(translation, key); });
    if (known) continue;
    if ((tool.minds_unknown_keys || bears_on_memory(key.name, key.value)) && ++suspect <= most_unknown_keys) {
      const std::string_view why = tool.minds_unknown_keys ? "which stops on it, unless it is new or short for one"
                                                           : "but it seems to bear on memory";
      translation.doubt("unknown-key", key.name,
                        fmt::format("not a known key of {}, {}{}", tool.title, why, suggest(tool, key.name)));
      continue;
    }
    if (++unknown > most_unknown_keys) continue;
    translation.notice(
        "unknown-key", key.name,
        fmt::format("not a known key of {}, so it reaches nothing{}", tool.title, suggest(tool, key.name)));
  }
  refusals.tolerate([&] { read_named_deepspeed(translation); });
  Layer layer = translation.take();
  if (unknown > most_unknown_keys) {
    layer.notices.push_back({"unknown-key", fmt::format("{} more keys are not known", unknown - most_unknown_keys)});
  }
  layer.recipe = std::make_shared<const Recipe>(std::move(recipe));
  return layer;
}

Value take_in_tool_words(const Recipe& recipe, Value& settings) {
  const Tool& tool = *recipe.tool;
  Value theirs = Value::Object{};
  const auto take = [&](const Value::Member& member) {
    const auto& [name, value] = member;
    const KeyMeaning meaning = meaning_of(name);
    const std::string_view ours = meaning.setting != nullptr ? meaning.setting->name : std::string_view(name);
    // DeepSpeed's keys are in a file of their own.
    if (name == "deepspeed" && value.get<Value::Object>() != nullptr) return false;
    if (!value.is_null() && tool.respell(ours, value, recipe, theirs)) return true;
    if (const Spelling* row = find_spelling(tool.spellings, &Spelling::ours, ours)) {
      theirs[row->theirs] = value;
    } else if (lists_key(name, tool.nested)) {
      theirs[name] = in_given_spellings(recipe, name, value);
    } else if (lists_key(name, tool.shared) && name.starts_with("fsdp")) {
      return false;  // these may be meant for the launcher
    } else if (is_modelled(tool, name) || (meaning.setting == nullptr && find_other(tool, name) != nullptr)) {
      theirs[name] = value;
    } else {
      return false;
    }
    return true;
  };
  auto& members = *settings.get<Value::Object>();
  Value::Object rest;
  for (Value::Member& member : members) {
    if (!take(member)) rest.push_back(std::move(member));
  }
  members = std::move(rest);
  return theirs;
}

}  // namespace memplan
