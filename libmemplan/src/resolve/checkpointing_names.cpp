// From transformers 5.23, `activation_checkpointing` and its `_kwargs` replace the `gradient_` names, and win over
// them.
#include <algorithm>
#include <utility>
#include <vector>

#include "resolve/resolver.h"
#include "spec/behaviour/defaults.h"

namespace memplan {
namespace {

bool has_new_name(const Entry* entry) {
  return entry->setting != nullptr && entry->spelling.starts_with("activation_checkpointing");
}

// One of memplan's own flags or changes overrides a file, under either name.
bool yields_to(const Request& request, const Entry& old, const Entry& renamed) {
  const bool read_by_trl = std::ranges::any_of(request.layers(), [&](const auto& layer) {
    return layer->of_trl && std::ranges::any_of(layer->entries, [&](const Entry& entry) { return &entry == &old; });
  });
  const bool same_reader = old.source == renamed.source || old.reader == Reader::arguments || read_by_trl;
  return old.setting == renamed.setting && !has_new_name(&old) && same_reader && old.implied_by.empty();
}

}  // namespace

void choose_checkpointing_names(Resolver& resolver) {
  const std::vector<const Entry*>& entries = resolver.settings.entries();
  if (std::ranges::none_of(entries, has_new_name)) return;
  Request changed = resolver.request();
  for (const Entry* renamed : entries) {
    if (!has_new_name(renamed)) continue;
    if (!takes_activation_checkpointing(resolver.stack)) {
      changed.remove(*renamed);
      changed.add_notice({.id = "setting-reaches-nothing",
                          .message = renamed->where() +
                                     ": reaches nothing, since transformers has this name only from 5.23, and "
                                     "stops on it before; write `gradient_` for `activation_`",
                          .unknown = "whether the job is really given " + renamed->spelling});
      continue;
    }
    for (const Entry* old : entries) {
      if (!yields_to(resolver.request(), *old, *renamed) || old->value == renamed->value) continue;
      changed.remove(*old);
      changed.add_notice(conflict_between(*renamed, *old));
    }
  }
  resolver.amend(std::move(changed));
}

}  // namespace memplan
