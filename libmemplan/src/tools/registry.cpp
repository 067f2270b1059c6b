#include <array>

#include "input/recipes/tool.h"

namespace memplan {

extern const Tool axolotl, llamafactory_v1, llamafactory;

std::span<const Tool* const> known_tools() {
  static constexpr std::array tools = {&axolotl, &llamafactory_v1, &llamafactory};
  return tools;
}

}  // namespace memplan
