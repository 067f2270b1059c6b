#pragma once

#include <string_view>

#include "families/reading/config_reader.h"
#include "families/reading/tower.h"

// What multimodal wrappers make of their language models.
namespace memplan {

// A language model as `model.language_model` of a wrapper, for which PEFT knows no targets.
Architecture as_wrapped(Architecture text);

// The same for a wrapper that takes any family as its text_config, and has a plain head of its own.
Architecture read_wrapped_language_model(const ConfigReader& config, std::string_view default_type);

}  // namespace memplan
