#pragma once

#include <span>

#include "input/recipes/tool.h"
#include "input/recipes/translation.h"
#include "resolve/tool_rules.h"

namespace memplan {

// What the files of this folder share.

extern const Tool axolotl;
extern const ToolRules axolotl_rules;
std::span<const LauncherKind> axolotl_commands();
void read_axolotl_adapter(Translation& in, std::string_view adapter, std::string_view trainer);
void read_axolotl_checkpointing(Translation& in);
void resolve_axolotl_checkpointing(Resolver& resolver, bool usually_reentrant);
void read_axolotl_splitting(Translation& in);
// Adds to `theirs` its words for a `parallelism_config`.
void respell_axolotl_splitting(const Value& sizes, const Recipe& recipe, Value& theirs);
void review_rows_split_by_axolotl(Resolver& resolver, int ranks);
void cast_as_axolotl(const Job& job, CausalLm& model);
void empty_cache_as_axolotl(const Job& job, CausalLm& model);

void read_axolotl_plugins(Translation& in);
void read_axolotl_lora_kernels(Translation& in);
void resolve_axolotl_kernels(Resolver& resolver);
void respell_axolotl_liger(bool on, const Recipe& recipe, Value& theirs);

void read_axolotl_generation(Translation& in);
// Says a change in the words of its `trl` and `vllm` blocks. False for any other.
bool respell_axolotl_generation(std::string_view key, const Value& value, const Recipe& recipe, Value& theirs);

}  // namespace memplan
