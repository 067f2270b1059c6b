#include <array>

#include "input/recipes/tool.h"

namespace memplan {

extern const Tool axolotl, llamafactory_v1, llamafactory, ms_swift;

std::span<const Tool* const> known_tools() {
  static constexpr std::array tools = {&axolotl, &llamafactory_v1, &llamafactory, &ms_swift};
  return tools;
}

}  // namespace memplan
