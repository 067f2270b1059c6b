#include "advice/plan/plan.h"

#include "capi/command.h"
#include "report/plans.h"

namespace memplan::capi {
namespace {

std::vector<std::string> texts_in(const Options& options, std::string_view key) {
  std::vector<std::string> texts;
  for (const Value& item : options.get(key, Value::Array())) {
    if (item.get<std::string>() == nullptr) throw InvalidArgument("option '" + std::string(key) + "' must list text");
    texts.push_back(*item.get<std::string>());
  }
  return texts;
}

}  // namespace

std::unique_ptr<Answer> plan_command(const Call& call) {
  call.options.allow({"maximize", "minimize", "keep", "nodes"});
  const Plans found = plan(call.request, call.catalog,
                           {call.options.get("maximize", std::string()), call.options.get("minimize", std::string()),
                            texts_in(call.options, "keep"), texts_in(call.options, "nodes")});
  return document(report::plans_value(found), report::plans_text(found));
}

}  // namespace memplan::capi
