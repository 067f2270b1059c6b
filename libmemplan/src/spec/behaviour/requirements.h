#pragma once

#include <optional>

#include "spec/hardware.h"
#include "spec/stack.h"

// The oldest release of one library that a card or another library can run with.
namespace memplan {

inline bool predates_ampere(const Card& card) { return !card.rocm && card.compute_capability < 80; }

inline bool loads_in_4bit(const Stack& stack) { return stack.transformers >= Version{4, 30}; }

// With an older torch, transformers acts as if there were none.
inline Version first_torch_for_transformers(const Stack& stack) {
  if (stack.transformers >= Version{5, 20}) return {2, 6};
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
