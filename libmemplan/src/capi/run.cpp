#include <utility>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/json.h"
#include "base/text.h"
#include "capi/boundary.h"
#include "estimate/folded.h"

using namespace memplan;
using namespace memplan::capi;

namespace {

std::unique_ptr<Answer> estimate_settings(const memplan_context& context, const memplan_request* defaults,
                                          const Value& settings) {
  Request request = request_in(context, defaults);
  request.add_settings(settings, "request");
  return estimate_command({context.catalog, request, Options()});
}

Value error_answer(const memplan_error& error) {
  Value answer;
  answer["error"]["message"] = error.message;
  answer["error"]["status"] = memplan_status_name(error.status);
  if (error.status == MEMPLAN_UNKNOWN_MODEL) answer["error"]["model"] = error.model;
  return answer;
}

std::string answer_line(const memplan_context& context, const memplan_request* defaults, std::string_view line) {
  std::string id = json_member_text(line, "id");
  Value answer;
  try {
    const std::string text = decode_text(line, "request");
    if (text != line) id = json_member_text(text, "id");
    if (trim(text).empty()) throw InputError("request: the line is empty");
    Value settings = parse_settings(text, "request");
    std::erase_if(*settings.get<Value::Object>(), [](const Value::Member& member) { return member.first == "id"; });
    answer = estimate_settings(context, defaults, settings)->json();
  } catch (...) {
    answer = error_answer(current_error());
  }
  // The id is spliced in as text, since a Value would round a long number.
  std::string json = to_json(answer);
  if (!id.empty()) json.insert(1, "\"id\":" + id + ',');
  return json;
}

}  // namespace

memplan_status memplan_estimate(const memplan_context* context, const memplan_request* request, memplan_result** result,
                                memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(result, "result");
    const memplan_context& known = argument(context, "context");
    const Request job = request_in(known, &argument(request, "request"));
    created = new memplan_result{estimate_command({known.catalog, job, Options()})};
  });
}

memplan_status memplan_estimate_json(const memplan_context* context, const char* request_json, memplan_result** result,
                                     memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(result, "result");
    const memplan_context& known = argument(context, "context");
    const Value settings = parse_settings(text_argument(request_json, "request_json"), "request");
    created = new memplan_result{estimate_settings(known, nullptr, settings)};
  });
}

memplan_status memplan_peak_allocated(const memplan_context* context, const memplan_request* request, int64_t* bytes,
                                      memplan_error** error) {
  return guard(error, [&] {
    auto& peak = argument(bytes, "bytes");
    peak = -1;
    const memplan_context& known = argument(context, "context");
    const Request job = request_in(known, &argument(request, "request"));
    peak = folded_peak_allocated(resolve(job, known.catalog).job);
  });
}

memplan_status memplan_run(const memplan_context* context, const char* command, const memplan_request* request,
                           const char* options_json, memplan_result** result, memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(result, "result");
    const Options options(optional_text_argument(options_json, "options_json"));
    const Request job = request_in(argument(context, "context"), request);
    const Call call{context->catalog, job, options};
    created = new memplan_result{run_command(text_argument(command, "command"), call)};
  });
}

memplan_status memplan_answer(const memplan_context* context, const memplan_request* defaults, const char* request_json,
                              size_t size, char** answer, memplan_error** error) {
  return guard(error, [&] {
    auto& line = output(answer, "answer");
    line = owned_string(
        answer_line(argument(context, "context"), defaults, {&argument(request_json, "request_json"), size}));
  });
}
