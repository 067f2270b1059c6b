#include <array>

#include "input/recipes/tool.h"

namespace memplan {

extern const Tool axolotl, llamafactory;

std::span<const Tool* const> known_tools() {
  static constexpr std::array tools = {&axolotl, &llamafactory};
  return tools;
}

}  // namespace memplan
