#pragma once

#include <array>
#include <memory>
#include <span>

#include "input/recipes/tool.h"
#include "resolve/tool_rules.h"

namespace memplan {

// What the files of this folder share.

extern const Tool llamafactory;
extern const ToolRules llamafactory_rules;
extern const std::array<Spelling, 5> llamafactory_deepspeed_files;
// What its launcher sets, and what it needs to be told.
void review_llamafactory_launch(Resolver& resolver);
bool is_llamafactory(const Value& document);
std::span<const LauncherKind> llamafactory_commands();
bool read_llamafactory_script(const Command& command, Request& request);
void read_llamafactory_data(Translation& in);
void checkpoint_as_llamafactory(const Job& job, CausalLm& model);
std::unique_ptr<Trainer> make_llamafactory_trainer(Distribution& model);

}  // namespace memplan
