#include "input/settings.h"

#include <algorithm>

namespace memplan {
namespace {

bool is_within(std::string_view path, std::string_view group) {
  return path.starts_with(group) && (path.size() == group.size() || path[group.size()] == '.');
}

bool removes(const Entry& null, const Entry& entry) {
  if (is_within(entry.spelling, null.spelling)) return true;
  if (entry.setting == nullptr) return false;
  if ((null.reader == Reader::environment) != (entry.reader == Reader::environment)) return false;
  return is_within(entry.setting->name, null.setting != nullptr ? null.setting->name : null.spelling);
}

// `node` implies a card, so it overrides an earlier `gpu` or `gpu_memory`, unless both are command-line flags.
bool replaces_card(const Entry& node, const Entry& earlier) {
  const bool is_card = earlier.setting == &Key("gpu").setting() || earlier.setting == &Key("gpu_memory").setting();
  return is_card && earlier.implied_by.empty() && (node.source != flag_source || earlier.source != flag_source);
}

bool is_version(const Entry* entry) { return entry->setting != nullptr && entry->setting->type == Type::version; }

// If the user gives any version, all the installed ones are ignored, and the rest are assumed from its date.
void drop_installed_versions_if_any_is_given(std::vector<const Entry*>& entries) {
  const auto given = [](const Entry* entry) { return is_version(entry) && entry->implied_by.empty(); };
  if (std::none_of(entries.begin(), entries.end(), given)) return;
  std::erase_if(entries, [&](const Entry* entry) { return is_version(entry) && !given(entry); });
}

}  // namespace

Settings::Settings(const Request& request) : environment_(request.environment()) {
  entries_.reserve(64);
  for (const auto& layer : request.layers()) {
    for (const Entry& entry : layer->entries) {
      if (entry.value.is_null()) {
        std::erase_if(entries_, [&](const Entry* earlier) { return removes(entry, *earlier); });
      } else if (entry.setting == nullptr) {
        std::erase_if(entries_, [&](const Entry* earlier) { return earlier->spelling == entry.spelling; });
      } else if (entry.setting == &Key("node").setting()) {
        std::erase_if(entries_, [&](const Entry* earlier) { return replaces_card(entry, *earlier); });
      }
    }
    for (const Entry& entry : layer->entries) {
      if (!entry.value.is_null()) entries_.push_back(&entry);
    }
  }
  drop_installed_versions_if_any_is_given(entries_);
  for (const Entry* entry : entries_) {
    if (entry->setting == nullptr) continue;
    // accelerate's `deepspeed_config` counts only beside its `distributed_type`.
    if (entry->reader != Reader::launcher && is_within(entry->spelling, "deepspeed"))
      uses_deepspeed_ = !is_off(entry->value) || entry->spelling != "deepspeed";
    const Entry*& slot = in_force_[Key(*entry->setting).index()];
    if (slot == nullptr || entry->implied_by.empty() || !slot->implied_by.empty()) slot = entry;
  }
  if (text("distributed_type") == "DEEPSPEED") uses_deepspeed_ = true;
}

const Entry* Settings::find(Key key, Reader reader) const {
  for (auto entry = entries_.rbegin(); has(key) && entry != entries_.rend(); ++entry) {
    if ((*entry)->setting == &key.setting() && ((*entry)->reader == reader || (*entry)->reader == Reader::any)) {
      return *entry;
    }
  }
  return nullptr;
}

std::string_view Settings::text(Key key) const {
  const auto* content = value(key).get<std::string>();
  return content != nullptr ? std::string_view(*content) : std::string_view();
}

std::vector<std::string> Settings::words(Key key) const { return words_in(value(key)); }

std::vector<std::string> words_in(const Value& list) {
  std::vector<std::string> words;
  if (const auto* array = list.get<Value::Array>()) {
    for (const Value& item : *array) {
      if (const auto* word = item.get<std::string>()) words.push_back(*word);
    }
  }
  return words;
}

}  // namespace memplan
