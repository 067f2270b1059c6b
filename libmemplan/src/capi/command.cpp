#include "capi/command.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "base/nearest.h"
#include "base/text.h"

namespace memplan::capi {
namespace {

struct Command {
  std::string_view name;
  std::unique_ptr<Answer> (*run)(const Call&);
};

constexpr Command commands[] = {
    {"estimate", estimate_command}, {"plan", plan_command},     {"calibrate", calibrate_command},
    {"list", list_command},         {"schema", schema_command}, {"explain", explain_command},
};

class Document final : public Answer {
 public:
  Document(Value json, std::string text) : json_(std::move(json)), text_(std::move(text)) {}
  Value json() const override { return json_; }
  std::string text() const override { return text_; }

 private:
  Value json_;
  std::string text_;
};

}  // namespace

Options::Options(const char* json) {
  if (json == nullptr) return;
  try {
    members_ = parse_json(json, "options");
  } catch (const InputError& error) {
    throw InvalidArgument(error.what());
  }
  if (members_.get<Value::Object>() == nullptr) throw InvalidArgument("the options must be a JSON object");
}

void Options::allow(std::initializer_list<std::string_view> keys) const {
  for (const auto& [key, value] : *members_.get<Value::Object>()) {
    if (std::find(keys.begin(), keys.end(), key) == keys.end()) {
      throw InvalidArgument("unknown option " + quote(key) + did_you_mean(key, keys));
    }
  }
}

std::string Answer::render(std::string_view format) const {
  if (format == "json") return to_json(json(), 2) + '\n';
  if (format == "text") return text();
  throw InvalidArgument("unknown format " + quote(format) + "; this result has text and json");
}

std::unique_ptr<Answer> document(Value json, std::string text) {
  return std::make_unique<Document>(std::move(json), std::move(text));
}

std::unique_ptr<Answer> run_command(std::string_view name, const Call& call) {
  std::vector<std::string_view> names;
  for (const Command& command : commands) {
    if (command.name == name) return command.run(call);
    names.push_back(command.name);
  }
  throw InvalidArgument("unknown command " + quote(name) + did_you_mean(name, names));
}

}  // namespace memplan::capi
