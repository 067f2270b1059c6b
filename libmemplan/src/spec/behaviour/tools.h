#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "spec/releases.h"

// What Axolotl and LLaMA-Factory do by the versions of the libraries under them.
namespace memplan {

// The newest releases that LLaMA-Factory 0.9.5 allows.
inline Stack llamafactory_stack() {
  Stack stack = period_of(&Stack::transformers, {5, 6, 0});
  stack.torch = default_stack().torch;
  stack.transformers = {5, 6, 0};
  stack.accelerate = {1, 11, 0};
  stack.peft = {0, 18, 1};
  stack.trl = {0, 24, 0};
  return stack;
}

// The families for which LLaMA-Factory's own switch patches anything.
inline bool llamafactory_applies_liger(std::string_view model_type) {
  constexpr auto families = std::to_array<std::string_view>(
      {"gemma", "gemma2", "gemma3", "gemma3_text", "granite", "llama", "llava", "mistral", "mixtral", "olmo2", "phi3",
       "qwen2", "qwen2_vl", "qwen2_5_vl", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_5", "gpt_oss"});
  return std::ranges::find(families, model_type) != families.end();
}

// Empty if it sets none.
inline const char* axolotl_allocator_options(const Stack& stack) {
  if (stack.torch >= Version{2, 9}) return "expandable_segments:True";
  return stack.torch >= Version{2, 2} ? "expandable_segments:True,roundup_power2_divisions:16" : "";
}

}  // namespace memplan
