#include <algorithm>
#include <utility>
#include <vector>

#include "capi/boundary.h"
#include "input/setting.h"

using namespace memplan;
using namespace memplan::capi;

namespace {

// Changes a copy, so that a failure half-way leaves the request as it was.
template <class Change>
memplan_status change_request(memplan_request* request, memplan_error** error, Change change) {
  return guard(error, [&] {
    const Interruptible limited = argument(request, "request").time_limit.start();
    Request changed = request->request;
    change(changed);
    stop_if_interrupted();
    request->request = std::move(changed);
  });
}

}  // namespace

memplan_status memplan_request_new(memplan_request** request, memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(request, "request");
    created = new memplan_request;
  });
}

memplan_status memplan_request_new_in(const memplan_context* context, const memplan_request* base,
                                      memplan_request** request, memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(request, "request");
    created = new memplan_request{request_in(argument(context, "context"), base), context->time_limit};
  });
}

memplan_status memplan_request_copy(const memplan_request* request, memplan_request** copy, memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(copy, "copy");
    created = new memplan_request(argument(request, "request"));
  });
}

memplan_status memplan_request_add_file(memplan_request* request, const char* path, memplan_error** error) {
  return change_request(request, error, [&](Request& changed) { add_callers_file(changed, &argument(path, "path")); });
}

memplan_status memplan_request_add_json(memplan_request* request, const char* json, const char* source,
                                        memplan_error** error) {
  return change_request(request, error, [&](Request& changed) {
    const std::string name = source != nullptr ? text_argument(source, "source") : "request";
    changed.add_settings(parse_settings(text_argument(json, "json"), name), name);
  });
}

memplan_status memplan_request_add_flag(memplan_request* request, const char* key, const char* value,
                                        memplan_error** error) {
  return change_request(request, error, [&](Request& changed) {
    changed.add_flag(text_argument(key, "key"), text_argument(value, "value"));
  });
}

memplan_status memplan_request_add_command(memplan_request* request, const char* const* words, size_t count,
                                           memplan_error** error) {
  return change_request(request, error, [&](Request& changed) {
    argument(words, "words");
    std::vector<std::string> command;
    for (size_t i = 0; i < count; ++i) command.emplace_back(text_argument(words[i], "words"));
    changed.add_command(command);
  });
}

void memplan_request_free(memplan_request* request) { delete request; }

memplan_flag_kind memplan_flag_kind_of(const char* key) {
  const Setting* setting = nullptr;
  guard(nullptr, [&] {
    std::string name = text_argument(key, "key");
    std::replace(name.begin(), name.end(), '-', '_');
    setting = meaning_of(name).setting;
  });
  if (setting == nullptr) return MEMPLAN_FLAG_UNKNOWN;
  if (setting->type == Type::boolean) return MEMPLAN_FLAG_SWITCH;
  const bool takes_several =
      setting->type == Type::list || setting->type == Type::lengths || setting->type == Type::sides;
  return takes_several ? MEMPLAN_FLAG_LIST : MEMPLAN_FLAG_VALUE;
}
