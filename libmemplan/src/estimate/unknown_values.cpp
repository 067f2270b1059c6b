#include "estimate/unknown_values.h"

#include <algorithm>
#include <utility>

namespace memplan {

std::vector<std::string> unknown_values(const ResolvedJob& resolved) {
  std::vector<std::string> names;
  for (const Notice& notice : resolved.notices) {
    // These two stand for any number of settings, so they name none.
    const bool hides_settings = notice.id == "script-unresolved" || notice.id == "variable-unset";
    if (notice.supplied_by.empty() && notice.unknown.empty() && !hides_settings) continue;
    std::string name = notice.unknown.empty() ? notice.supplied_by : notice.unknown;
    if (name.empty()) name = "the code at " + notice.message.substr(0, notice.message.find(": "));
    if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace memplan
