#include "input/request.h"

#include <algorithm>
#include <cctype>

#include "base/errors.h"
#include "base/text.h"
#include "input/document.h"
#include "input/file_kinds.h"
#include "input/recipes/tool.h"
#include "input/settings.h"
#include "input/unknown_value.h"

namespace memplan {
namespace {

Value& at_path(Value& root, std::string_view path) {
  Value* value = &root;
  for_each_word(path, '.', [&](std::string_view name) { value = &(*value)[name]; });
  return *value;
}

// The name under which a merged request gives an entry to the same reader.
std::string merged_name(const Entry& entry, const Settings& settings) {
  if (entry.setting == nullptr || entry.reader == Reader::environment) return entry.spelling;
  if (entry.spelling.starts_with("deepspeed_config.") && entry.setting->type != Type::file) return entry.spelling;
  std::string name(entry.setting->name);
  constexpr std::string_view group = "fsdp_config.";
  if (name.starts_with(group) && entry.reader == Reader::launcher && !settings.words("fsdp").empty()) {
    name.insert(group.size(), "fsdp_");
  }
  return name;
}

bool is_overruled(const Entry& entry, const Settings& settings) {
  if (entry.setting == nullptr) return entry.other == nullptr || is_off(entry.value, entry.other->also_off);
  if (entry.setting->name.starts_with("deepspeed") && !settings.uses_deepspeed()) return true;
  if (!entry.setting->name.starts_with("fsdp_config.")) return settings.find(Key(*entry.setting)) != &entry;
  if (entry.reader == Reader::arguments && settings.words("fsdp").empty()) {
    return entry.setting != &Key("fsdp_config.activation_checkpointing").setting();
  }
  return settings.find(Key(*entry.setting), entry.reader) != &entry;
}

// TrainingArguments takes the strategy, offload and wrapping as words of `fsdp`. False if `change` is none of them.
bool change_fsdp_words(const Entry& change, std::vector<std::string>& words) {
  const auto* text = change.value.get<std::string>();
  if (change.setting == &Key("fsdp_config.offload_params").setting()) {
    std::erase(words, "offload");
    if (!is_off(change.value)) words.emplace_back("offload");
  } else if (change.setting == &Key("fsdp_config.auto_wrap_policy").setting()) {
    std::erase(words, "auto_wrap");
    if (text != nullptr && *text != "NO_WRAP") words.emplace_back("auto_wrap");
  } else if (change.setting == &Key("fsdp_config.sharding_strategy").setting()) {
    std::erase_if(words, [](const std::string& word) { return word != "offload" && word != "auto_wrap"; });
    words.insert(words.begin(), text != nullptr ? lowercase(*text) : "full_shard");
  } else {
    return false;
  }
  return true;
}

// A change's value as it was written. The entry holds it in the setting's type: a word in a list, a size in bytes.
const Value& as_written(const Entry& change, const Value& changes) {
  const Value* value = changes.find(change.spelling);
  if (value != nullptr) return *value;
  value = &changes;
  for_each_word(change.spelling, '.',
                [&](std::string_view name) { value = value != nullptr ? value->find(name) : nullptr; });
  return value != nullptr ? *value : change.value;
}

bool is_python(const std::filesystem::path& path) { return path.extension() == ".py" || path.extension() == ".ipynb"; }

constexpr const char* how_to_read_python =
    "Python is read by the `memplan` command of the Python package (`pip install .` in memplan's source)";

bool gives(const Layer& layer, const std::string& key) {
  const Setting* setting = meaning_of(key).setting;
  return std::any_of(layer.entries.begin(), layer.entries.end(), [&](const Entry& entry) {
    const bool is_within = entry.spelling == key || entry.spelling.starts_with(key + '.');
    return entry.implied_by.empty() && (setting != nullptr ? entry.setting == setting : is_within);
  });
}

}  // namespace

void Request::add_file(const std::filesystem::path& path) {
  if (is_python(path)) {
    if (script_reader_ == nullptr) throw Unsupported(place(path.string(), 0) + ": " + how_to_read_python);
    script_reader_(path, {}, {}, *this);
    return;
  }
  const std::string text = environment_.read_text(path);
  if (!read_text_file(text, path, *this)) {
    std::vector<std::string> repeats;
    add_document(parse_tree(text, path.string(), &repeats), path.string(), path.parent_path());
    for (std::string& repeat : repeats) add_notice({"duplicate-key", std::move(repeat)});
  }
}

void Request::add_document(const Value& document, const std::string& source, const std::filesystem::path& folder) {
  read_document(document, {source, folder}, *this);
}

void Request::add_settings(const Value& settings, const std::string& source) {
  if (settings.find("output_dir") != nullptr) {
    read_recipe(settings, {source}, *this);
  } else {
    add_layer(change_recipe(settings, source), {source});
  }
}

void Request::add_keywords(const Value& settings, const std::string& source) {
  add_layer(change_recipe(settings, source), {.source = source, .unknown_is_error = true});
}

void Request::add_flag(const std::string& key, const std::string& text) {
  std::string name = key.substr(std::min(key.find_first_not_of('-'), key.size()));
  std::replace(name.begin(), name.end(), '-', '_');
  const Setting* setting = meaning_of(name).setting;
  Value value = text;
  if (text == "null") {
    value = {};
  } else if (text.empty() && setting != nullptr && setting->type == Type::boolean) {
    value = true;
  } else if (text.empty() && setting != nullptr) {
    throw InputError("command line: " + name + " needs a value");
  } else if (text.starts_with('{') && setting != nullptr && setting->type == Type::any) {
    value = parse_tree(text, "command line: " + name);
  }
  if (setting != nullptr && !settle_flag({setting, nullptr, name, value, flag_source})) return;
  add_layer(change_recipe(Value::Object{{name, std::move(value)}}, flag_source),
            {.source = flag_source, .unknown_is_error = true});
}

bool Request::settle_flag(Entry flag) {
  // FSDP's and DeepSpeed's spellings are meant for different readers.
  const std::string_view name = flag.setting->name;
  if (name.starts_with("fsdp_config") || name.starts_with("deepspeed")) return true;
  const auto earlier = std::ranges::find(flags_, flag.setting, &Entry::setting);
  if (earlier == flags_.end()) {
    flags_.push_back(std::move(flag));
    return true;
  }
  const auto typed = [&](const Entry& entry) {
    const Layer layer = read_layer(Value::Object{{entry.spelling, entry.value}}, {entry.source}, environment_);
    return layer.entries.empty() ? Value{} : layer.entries[0].value;
  };
  const bool conflicts = earlier->spelling != flag.spelling && !earlier->value.is_null() && !flag.value.is_null() &&
                         typed(*earlier) != typed(flag);
  const bool holds = !conflicts || earlier->spelling != name;
  if (conflicts) add_notice(holds ? conflict_between(flag, *earlier) : conflict_between(*earlier, flag));
  if (holds) *earlier = std::move(flag);
  return holds;
}

void Request::add_script(const std::filesystem::path& path, const std::vector<std::string>& arguments,
                         const ScriptEnvironment& variables) {
  const bool found = environment_.is_file(path);
  if (found && script_reader_ != nullptr) {
    script_reader_(path, arguments, variables, *this);
    read_scripts_.push_back(std::make_shared<const std::string>(environment_.read_bytes(path, limits::yaml_bytes)));
    return;
  }
  add_notice({.id = "script-not-read",
              .message = place(path.string(), 0) + ": what the script sets in code is not counted: " +
                         (found ? how_to_read_python : "there is no such file") +
                         ". If it sets nothing, give --script_follows_options",
              .unknown = "what " + path.filename().string() + " sets in code",
              .of_launched_script = true});
}

void Request::add_reading_before_ampere(const Request& older) {
  Layer layer;
  layer.before_ampere = older.layers_;
  layers_.push_back(std::make_shared<const Layer>(std::move(layer)));
}

std::optional<Request> Request::before_ampere() const {
  const auto last = std::ranges::find_if(layers_.rbegin(), layers_.rend(),
                                         [](const auto& layer) { return !layer->before_ampere.empty(); });
  if (last == layers_.rend()) return std::nullopt;
  Request older = *this;
  older.layers_ = (*last)->before_ampere;
  std::optional<Request> earlier = older.before_ampere();  // of another script
  if (earlier) older = std::move(*earlier);
  older.layers_.insert(older.layers_.end(), last.base(), layers_.end());
  return older;
}

bool Request::read_script_names(std::string_view key) const {
  const auto is_letter = [](const std::string& text, std::size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  return !key.empty() && std::ranges::any_of(read_scripts_, [&](const auto& text) {
    for (std::size_t at = text->find(key); at != std::string::npos; at = text->find(key, at + key.size())) {
      if (!is_letter(*text, at - 1) && !is_letter(*text, at + key.size())) return true;
    }
    return false;
  });
}

void Request::add_layer(const Value& settings, const LayerOptions& options) {
  const Value rest = start_named_recipe(settings, options) ? change_recipe(settings, options.source) : Value();
  layers_.push_back(std::make_shared<const Layer>(read_layer(rest.is_null() ? settings : rest, options, environment_)));
}

void Request::add_notice(Notice notice) {
  layers_.push_back(std::make_shared<const Layer>(Layer{{}, {std::move(notice)}}));
}

void Request::add_refusal(std::string key, const std::string& where, std::string_view what) {
  Layer layer;
  layer.refusals.add({std::move(key), std::string(what) + " is not modelled"}, where);
  layers_.push_back(std::make_shared<const Layer>(std::move(layer)));
}

void Request::remove(const Entry& entry) {
  const std::string where = entry.where();
  const auto is_same = [&](const Entry& each) { return each.where() == where; };
  for (auto& layer : layers_) {
    if (std::ranges::none_of(layer->entries, is_same)) continue;
    Layer rest = *layer;
    std::erase_if(rest.entries, is_same);
    layer = std::make_shared<const Layer>(std::move(rest));
  }
}

std::vector<Notice> Request::notices() const {
  std::vector<Notice> notices;
  for (const auto& layer : layers_) {
    std::erase_if(notices, [&](const Notice& notice) {
      return !notice.supplied_by.empty() && gives(*layer, notice.supplied_by);
    });
    for (const Notice& notice : layer->notices) {  // a file may be given, and named by the command too
      if (std::ranges::find(notices, notice.message, &Notice::message) == notices.end()) notices.push_back(notice);
    }
  }
  return notices;
}

bool Request::is_task_file(std::string_view source) const { return std::ranges::count(task_files_, source) > 0; }

Refusals Request::refusals() const {
  Refusals all;
  for (const Notice& notice : notices()) {
    if (notice.id != foreign_script) continue;
    const std::size_t end_of_place = notice.message.rfind(": ");
    all.add({notice.supplied_by, notice.message.substr(end_of_place + 2)}, notice.message.substr(0, end_of_place));
  }
  for (const auto& layer : layers_) all.add(layer->refusals);
  return all;
}

Value Request::merged() const {
  refusals().throw_if_any();
  const Settings settings(*this);
  Value result = Value::Object{};
  for (const Entry* entry : settings.entries()) {
    // `true` only marks that a file or object was given, which its own keys already show.
    const bool is_marker =
        entry->setting != nullptr && entry->setting->type == Type::file && entry->value == Value(true);
    if (is_overruled(*entry, settings)) continue;
    if (!is_marker) {
      at_path(result, merged_name(*entry, settings)) = entry->value;
    } else if (entry->setting == &Key("deepspeed").setting() && !settings.has("deepspeed.zero_optimization.stage")) {
      at_path(result, "deepspeed.zero_optimization.stage") = 0;
    }
  }
  return result;
}

Value Request::respelled(const Value& changes) const {
  const Settings settings(*this);
  std::vector<std::string> fsdp = settings.words("fsdp");
  Value result = Value::Object{};
  Value others = changes;
  if (recipe() != nullptr && others.get<Value::Object>() != nullptr) result = take_in_tool_words(*recipe(), others);
  const bool had_fsdp = !fsdp.empty();
  const Layer layer = read_layer(others, {"changes"}, environment_);
  for (const Entry& change : layer.entries) {
    if (!had_fsdp && change.setting == &Key("fsdp").setting()) fsdp = words_in(change.value);
  }
  for (const Entry& change : layer.entries) {
    const bool is_object = change.setting != nullptr && change.setting->type == Type::file && !change.value.is_null();
    if (is_object || !change.implied_by.empty()) continue;
    const bool is_new_fsdp = !had_fsdp && !fsdp.empty() && change.setting == &Key("fsdp").setting();
    const Value value = is_new_fsdp ? Value(join(fsdp, " ")) : as_written(change, others);
    if (change.setting == nullptr || change.reader == Reader::environment) {
      at_path(result, change.spelling) = value;
      continue;
    }
    const bool in_words =
        !fsdp.empty() && (!had_fsdp || changes.find("fsdp") == nullptr) && change_fsdp_words(change, fsdp);
    if (in_words) result["fsdp"] = join(fsdp, " ");
    const bool is_fsdp_key = change.setting->name.starts_with("fsdp_config.");
    const Reader reader = !is_fsdp_key ? Reader::any : fsdp.empty() ? Reader::launcher : Reader::arguments;
    const Key key(*change.setting);
    const Entry* given = is_fsdp_key ? settings.find(key, reader) : settings.find(key);
    if (in_words && given == nullptr && change.value == Value(false) && settings.find(key) != nullptr) {
      given = settings.find(key);  // the launcher's offload holds unless it is turned off there
    }
    if (given != nullptr && given->implied_by.empty() && !meaning_of(given->spelling).holds_keys) {
      at_path(result, given->spelling) = value;
    } else if (!in_words) {
      std::string name(key.name());
      if (reader == Reader::launcher) name.insert(name.find('.') + 1, "fsdp_");
      if (name.starts_with("parallelism_config.")) name.insert(name.find('.') + 1, "parallelism_config_");
      at_path(result, name) = value;
    }
  }
  return result;
}

}  // namespace memplan
