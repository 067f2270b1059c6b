#pragma once

#include <functional>
#include <string>

#include "input/catalog/catalog.h"
#include "resolve/resolver.h"

namespace memplan {

// The config of the checkpoint that Unsloth loads when it is asked for `name`. `look_up` finds one by its id.
ModelConfig unsloth_checkpoint(Resolver& resolver, const Catalog& catalog, const std::string& name,
                               const std::function<ModelConfig(const std::string&)>& look_up);

// Once the card is known, adds to the request what Unsloth decides.
void add_settings_of_unsloth(Resolver& resolver);
// Once the job is whole. It also follows `use_unsloth_gc` alone, which is LLaMA-Factory's.
void resolve_unsloth(Resolver& resolver);

}  // namespace memplan
