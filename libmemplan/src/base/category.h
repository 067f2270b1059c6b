#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace memplan {

// What a tensor is for.
enum class Category : std::uint8_t {
  weights,
  quantized_weights,
  adapters,
  gradients,
  optimizer,
  activations,
  attention,
  logits,
  communication,
  workspace,
};

inline constexpr std::array<std::string_view, 10> category_names = {
    "weights",     "quantized_weights", "adapters", "gradients",     "optimizer",
    "activations", "attention",         "logits",   "communication", "workspace"};
constexpr std::string_view name_of(Category category) { return category_names[static_cast<int>(category)]; }

constexpr bool goes_with_width(Category category) {
  return category == Category::activations || category == Category::attention || category == Category::logits;
}

}  // namespace memplan
