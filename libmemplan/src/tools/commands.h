#pragma once

#include <string>
#include <string_view>

#include "input/launch/launchers.h"
#include "input/recipes/tool.h"
#include "input/request.h"

namespace memplan {

// What the readers of the tools' commands share.

void require_train(const Command& command);
void set_override(Value& overrides, const std::string& key, const Word& word);
// `--key value`, `--key` and `--no-key`
void set_overrides(Value& overrides, const Options& options, const Command& command, Request& request);
void add_named_recipe(const Tool& tool, const Command& command, const Word& name, const Value& overrides,
                      Request& request);
void imply(const Command& command, const char* key, const char* value, const char* why, Request& request);
// NNODES and NPROC_PER_NODE
void add_ranks_of_variables(const Command& command, Request& request);
const Word* variable(const Command& command, std::string_view name);

}  // namespace memplan
