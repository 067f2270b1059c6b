#include "capi/boundary.h"
#include "estimate/folded.h"

using namespace memplan;
using namespace memplan::capi;

memplan_status memplan_estimate(const memplan_context* context, const memplan_request* request, memplan_result** result,
                                memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(result, "result");
    const Interruptible limited = argument(context, "context").time_limit.start();
    const Request job = request_in(*context, &argument(request, "request"));
    created = new memplan_result{run_command("estimate", {context->catalog, job, {}}), context->time_limit};
  });
}

memplan_status memplan_estimate_json(const memplan_context* context, const char* request_json, memplan_result** result,
                                     memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(result, "result");
    const Interruptible limited = argument(context, "context").time_limit.start();
    Request job = request_in(*context, nullptr);
    job.add_settings(parse_settings(text_argument(request_json, "request_json"), "request"), "request");
    created = new memplan_result{run_command("estimate", {context->catalog, job, {}}), context->time_limit};
  });
}

memplan_status memplan_peak_allocated(const memplan_context* context, const memplan_request* request, int64_t* bytes,
                                      memplan_error** error) {
  return guard(error, [&] {
    auto& peak = argument(bytes, "bytes");
    peak = -1;
    const Interruptible limited = argument(context, "context").time_limit.start();
    const Request job = request_in(*context, &argument(request, "request"));
    const Bytes found = folded_peak_allocated(resolve(job, context->catalog).job);
    stop_if_interrupted();
    peak = found;
  });
}

memplan_status memplan_run(const memplan_context* context, const char* command, const memplan_request* request,
                           const char* options_json, memplan_result** result, memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(result, "result");
    const Options options(optional_text_argument(options_json, "options_json"));
    const Interruptible limited = argument(context, "context").time_limit.start();
    const Request job = request_in(*context, request);
    const Call call{context->catalog, job, options};
    created = new memplan_result{run_command(text_argument(command, "command"), call), context->time_limit};
  });
}
