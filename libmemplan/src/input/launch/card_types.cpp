#include "input/launch/card_types.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "input/catalog/mig.h"
#include "input/request.h"

namespace memplan {

void add_card_types(std::vector<std::string> types, std::string_view told_by, const std::string& source, int line,
                    Request& request) {
  const auto add = [&](const char* key, Value value, std::string implied_by) {
    value.set_line(line);
    request.add_layer(Value::Object{{key, std::move(value)}}, {.source = source, .implied_by = std::move(implied_by)});
  };
  std::optional<SliceName> smallest;
  for (std::string& type : types) {
    const std::optional<SliceName> name = parse_slice_name(type);
    if (!name && lowercase(type).find("mig") != std::string::npos)
      doubt_cards_memory(place(source, line) + ": " + quote(type), request);
    if (!name) continue;
    type = name->card;
    if (!smallest || name->nominal < smallest->nominal) smallest = name;
  }
  if (smallest) add("mig_slice", smallest->slice, "");
  std::erase(types, "");
  std::ranges::sort(types);
  types.erase(std::ranges::unique(types).begin(), types.end());
  // Several names together are no card's, so the user is asked which it is.
  if (!types.empty()) add("gpu", join(types, " or "), fmt::format("{} in {}", told_by, place(source, line)));
}

void doubt_cards_memory(const std::string& where, Request& request) {
  request.add_notice({"card-unknown",
                      where + ": this may give the job only a part of a card; give its memory with --gpu_memory",
                      "gpu_memory"});
}

}  // namespace memplan
