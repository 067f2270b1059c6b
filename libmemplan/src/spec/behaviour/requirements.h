#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "spec/hardware.h"
#include "spec/stack.h"

// The oldest release of one library that a family, a card or another library can run with.
namespace memplan {

// Families whose repositories bring their own code, such as Falcon, Phi-3 and DeepSeek, run on older ones too.
inline Version first_transformers_with(std::string_view model_type) {
  constexpr auto firsts = std::to_array<std::pair<std::string_view, Version>>({
      {"mistral", {4, 34}},   {"mixtral", {4, 36}},    {"llava", {4, 36}},   {"qwen2", {4, 37}},
      {"gemma", {4, 38}},     {"gemma2", {4, 42}},     {"granite", {4, 45}}, {"qwen2_vl", {4, 45}},
      {"olmo2", {4, 47}},     {"qwen2_5_vl", {4, 49}}, {"gemma3", {4, 50}},  {"qwen3", {4, 51}},
      {"qwen3_moe", {4, 51}}, {"llama4", {4, 51}},     {"smollm3", {4, 53}}, {"gpt_oss", {4, 55}},
      {"qwen3_vl", {4, 57}},  {"qwen3_next", {4, 57}}, {"qwen3_5", {5, 2}},  {"qwen3_5_moe", {5, 2}},
      {"gemma4", {5, 5}},
  });
  if (model_type.ends_with("_text")) model_type.remove_suffix(5);
  for (const auto& [family, version] : firsts) {
    if (family == model_type) return version;
  }
  return {};
}

inline bool loads_in_4bit(const Stack& stack) { return stack.transformers >= Version{4, 30}; }

// With an older torch, transformers acts as if there were none.
inline Version first_torch_for_transformers(const Stack& stack) {
  if (stack.transformers >= Version{5, 15}) return {2, 5};
  if (stack.transformers >= Version{5, 1}) return {2, 4};
  if (stack.transformers >= Version{5, 0}) return {2, 2};
  return {2, stack.transformers >= Version{4, 52} ? 1 : 0};
}

inline bool torch_has_kernels_for(const Stack& stack, const Card& card) {
  return card.rocm || card.compute_capability < 100 || stack.torch >= Version{2, 7};
}

// The release from which PyPI's wheels have no kernels for an old card. PyTorch's builds for an older CUDA may.
inline std::optional<Version> first_pypi_torch_without(const Card& card) {
  if (card.rocm || card.compute_capability >= 75) return std::nullopt;
  return Version{2, card.compute_capability < 70 ? 8 : 11};
}

}  // namespace memplan
