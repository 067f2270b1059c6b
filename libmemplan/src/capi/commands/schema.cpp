#include "report/schema.h"

#include "base/json.h"
#include "base/text.h"
#include "capi/command.h"

namespace memplan::capi {

std::unique_ptr<Answer> schema_command(const Call& call) {
  call.options.allow({"what"});
  const std::string what = call.options.get("what", std::string());
  if (what != "request" && what != "result") {
    throw InvalidArgument("there is no schema of " + quote(what) + ", only of request and result");
  }
  const Value schema = what == "request" ? report::request_schema() : report::result_schema();
  return document(schema, to_json(schema, 2) + '\n');
}

}  // namespace memplan::capi
