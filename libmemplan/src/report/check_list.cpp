#include <fmt/core.h>

#include <algorithm>

#include "advice/checks/check.h"
#include "base/text.h"
#include "report/figures.h"
#include "report/listing.h"
#include "report/terminal.h"

namespace memplan::report {

Listing list_checks(const Catalog& /*catalog*/) {
  Value::Array items;
  std::string text;
  std::size_t width = 0;
  for (const CheckGroup& group : check_groups()) {
    for (const Check& check : group.checks) width = std::max(width, check.id.size());
  }
  for (const CheckGroup& group : check_groups()) {
    text += fmt::format("{}{}:\n", text.empty() ? "" : "\n", group.title);
    for (const Check& check : group.checks) {
      const std::vector<std::string> symptoms = split(check.symptoms, "\n");
      items.emplace_back(Value::Object{{"id", check.id},
                                       {"group", group.title},
                                       {"severity", word_for(check.severity)},
                                       {"stage", name_of(check.stage)},
                                       {"predicted", group.predicted},
                                       {"trigger", check.trigger},
                                       {"versions", check.versions},
                                       {"symptoms", Value::Array(symptoms.begin(), symptoms.end())},
                                       {"cure", check.cure}});
      text += paragraph(fmt::format("  {:<{}}  ", check.id, width), check.trigger);
    }
  }
  return {items, text};
}

}  // namespace memplan::report
