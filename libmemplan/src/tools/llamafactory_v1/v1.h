#pragma once

#include <memory>

#include "input/recipes/tool.h"
#include "resolve/tool_rules.h"

namespace memplan {

// LLaMA-Factory's v1 trainer (llamafactory/v1/, under USE_V1=1) has other keys than the rest of it, and a loop of its
// own in place of Trainer's. Its command line is the other's.

extern const Tool llamafactory_v1;
extern const ToolRules llamafactory_v1_rules;
bool is_llamafactory_v1(const Value& document);
std::unique_ptr<Trainer> make_v1_trainer(Distribution& model);

}  // namespace memplan
