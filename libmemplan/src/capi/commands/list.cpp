#include <utility>

#include "base/text.h"
#include "capi/command.h"
#include "report/listing.h"
#include "report/result.h"

namespace memplan::capi {
namespace {

struct Subject {
  std::string_view name;
  report::Listing (*list)(const Catalog&);
};

constexpr Subject subjects[] = {
    {"models", report::list_models}, {"gpus", report::list_gpus},         {"nodes", report::list_nodes},
    {"checks", report::list_checks}, {"settings", report::list_settings}, {"families", report::list_families},
};

}  // namespace

std::unique_ptr<Answer> list_command(const Call& call) {
  call.options.allow({"what"});
  const std::string what = call.options.get("what", std::string());
  std::vector<std::string> names;
  for (const Subject& subject : subjects) {
    if (subject.name == what) {
      report::Listing listing = subject.list(call.catalog);
      return document(Value::Object{{"schema", report::result_schema_version}, {what, std::move(listing.items)}},
                      std::move(listing.text));
    }
    names.emplace_back(subject.name);
  }
  throw InvalidArgument("cannot list " + quote(what) + "; there are " + join(names, ", "));
}

}  // namespace memplan::capi
