// TRL's own scripts know a setting only by the name that their release has for it.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "resolve/resolver.h"
#include "resolve/trl_fields.h"
#include "spec/behaviour/trl.h"
#include "trainers/registry.h"

namespace memplan {
namespace {

std::vector<const Entry*> entries_for_trl(const Request& request) {
  std::vector<const Entry*> entries;
  for (const auto& layer : request.layers()) {
    if (!layer->of_trl) continue;
    for (const Entry& entry : layer->entries) {
      if (!entry.spelling.starts_with("model_init_kwargs.")) entries.push_back(&entry);
    }
  }
  return entries;
}

std::string message_for_missing(const Entry& entry, Version trl, const std::vector<std::string_view>& names,
                                bool dropped) {
  return fmt::format("{}: {} trl {}.{}.{} has no such field, and drops it or stops on it{}", entry.where(),
                     dropped ? "reaches nothing, since" : "is taken as meant, but", trl.major, trl.minor, trl.patch,
                     names.empty() ? "" : "; write " + quote(names.front()));
}

}  // namespace

void keep_to_names_of_trl(Resolver& resolver) {
  const Request& request = resolver.request();
  const std::vector<const Entry*> entries = entries_for_trl(request);
  const TrainerTraits* trainer = trainer_named(resolver.settings.text("trainer"));
  std::optional<Request> changed;
  const auto drop = [&](const Entry& entry, Notice why) {
    if (!changed) changed = request;
    changed->remove(entry);
    changed->add_notice(std::move(why));
  };
  for (const auto& layer : request.layers()) {
    if (!layer->of_trl || !scripts_overwrite_model_init_kwargs(resolver.stack)) continue;
    for (const Entry& entry : layer->entries) {
      if (!entry.spelling.starts_with("model_init_kwargs.")) continue;
      drop(entry, {"setting-reaches-nothing", entry.where() + ": reaches nothing, since TRL's scripts overwrite "
                                                              "`model_init_kwargs` before 1.14; give it beside them"});
    }
  }
  for (const Entry* entry : entries) {
    if (is_done_in_code(entry->setting)) {
      drop(*entry, {"setting-reaches-nothing",
                    entry->where() + ": reaches nothing, since only a script of your own can do it"});
      continue;
    }
    const auto names = trl_names(entry->setting, resolver.stack, trainer != nullptr && trainer->has_sft_config);
    if (!names) continue;
    const auto own = std::ranges::find(*names, entry->spelling);
    const auto winner = std::ranges::find_if(entries, [&](const Entry* other) {
      return other->value != entry->value && std::find(names->begin(), own, other->spelling) != own;
    });
    if (own != names->end() && winner == entries.end()) continue;
    // A release that is only assumed is no evidence that the user's own lacks the name.
    if (!resolver.settings.has("versions.trl") && std::ranges::count(entries, entry->setting, &Entry::setting) == 1) {
      resolver.notice("setting-may-reach-nothing", message_for_missing(*entry, resolver.stack.trl, *names, false));
    } else if (own == names->end()) {
      drop(*entry, {"setting-reaches-nothing", message_for_missing(*entry, resolver.stack.trl, *names, true)});
    } else {
      drop(*entry, conflict_between(**winner, *entry));
    }
  }
  if (changed) resolver.amend(std::move(*changed));
}

Value in_users_words(const Value& changes, const Request& request, const ResolvedJob& resolved) {
  Value result = request.respelled(changes);
  const Training& training = resolved.job.training;
  const bool has_arguments = std::ranges::any_of(request.layers(), &Layer::of_arguments);
  if (!has_arguments || !training.trainer.of_trl || uses_tool(training)) return result;
  const bool in_code = std::ranges::any_of(resolved.given, is_script, &Provenance::source);
  for (auto& [name, value] : *result.get<Value::Object>()) {
    if (in_code && name.starts_with("bnb_")) continue;  // these are BitsAndBytesConfig's names
    const auto names = trl_names(meaning_of(name).setting, resolved.job.stack, training.trainer.has_sft_config);
    const bool is_read = std::ranges::count(resolved.given, name, &Provenance::spelling) > 0;
    if (!is_read && names && !names->empty() && std::ranges::count(*names, name) == 0) name = names->front();
  }
  return result;
}

}  // namespace memplan
