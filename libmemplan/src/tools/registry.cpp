#include <array>

#include "input/recipes/tool.h"

namespace memplan {

extern const Tool axolotl, llamafactory, ms_swift;

std::span<const Tool* const> known_tools() {
  static constexpr std::array tools = {&axolotl, &llamafactory, &ms_swift};
  return tools;
}

}  // namespace memplan
