#include <cerrno>
#include <system_error>

#include "capi/boundary.h"
#include "input/system/replace_file.h"
#include "report/figures.h"

using namespace memplan;
using namespace memplan::capi;

namespace {

const Estimate* estimate_in(const memplan_result* result) {
  return result != nullptr ? result->answer->estimate() : nullptr;
}

template <class Read>
int64_t figure_in(const memplan_result* result, Read read) {
  const Estimate* estimate = estimate_in(result);
  return estimate != nullptr ? std::optional<int64_t>(read(*estimate)).value_or(-1) : -1;
}

std::string rendering_of(const memplan_result* result, const char* format) {
  const Interruptible limited = argument(result, "result").time_limit.start();
  std::string rendered = result->answer->render(text_argument(format, "format"));
  stop_if_interrupted();
  return rendered;
}

}  // namespace

void memplan_result_free(memplan_result* result) { delete result; }

memplan_status memplan_result_render(const memplan_result* result, const char* format, char** text, size_t* size,
                                     memplan_error** error) {
  return guard(error, [&] {
    if (size != nullptr) *size = 0;
    auto& copy = output(text, "text");
    const std::string rendered = rendering_of(result, format);
    if (rendered.find('\0') != std::string::npos) argument(size, "size");
    copy = owned_string(rendered);
    if (size != nullptr) *size = rendered.size();
  });
}

memplan_status memplan_result_write(const memplan_result* result, const char* format, const char* path,
                                    memplan_error** error) {
  return guard(error, [&] {
    const std::filesystem::path file = &argument(path, "path");
    const std::string rendered = rendering_of(result, format);
    if (replace_file(file, rendered)) return;
    const std::error_code cause(errno, std::generic_category());
    throw InputError("cannot write " + file.string() + ": " + cause.message());
  });
}

memplan_verdict memplan_result_verdict(const memplan_result* result) {
  const Estimate* estimate = estimate_in(result);
  switch (estimate != nullptr ? estimate->verdict : Verdict::unknown) {
    case Verdict::fits: return MEMPLAN_VERDICT_FITS;
    case Verdict::tight: return MEMPLAN_VERDICT_TIGHT;
    case Verdict::gpu_oom: return MEMPLAN_VERDICT_GPU_OOM;
    case Verdict::host_oom: return MEMPLAN_VERDICT_HOST_OOM;
    case Verdict::will_crash: return MEMPLAN_VERDICT_WILL_CRASH;
    case Verdict::unknown: break;
  }
  return MEMPLAN_VERDICT_UNKNOWN;
}

const char* memplan_verdict_name(memplan_verdict verdict) {
  switch (verdict) {
    case MEMPLAN_VERDICT_FITS: return "fits";
    case MEMPLAN_VERDICT_TIGHT: return "tight";
    case MEMPLAN_VERDICT_GPU_OOM: return "gpu_oom";
    case MEMPLAN_VERDICT_HOST_OOM: return "host_oom";
    case MEMPLAN_VERDICT_WILL_CRASH: return "will_crash";
    case MEMPLAN_VERDICT_UNKNOWN: break;
  }
  return "unknown";
}

int64_t memplan_result_gpu_peak_allocated(const memplan_result* result) {
  return figure_in(result, [](const Estimate& estimate) { return estimate.gpu.peak_allocated; });
}

int64_t memplan_result_gpu_peak_reserved(const memplan_result* result) {
  return figure_in(result, [](const Estimate& estimate) { return estimate.gpu.peak_reserved; });
}

int64_t memplan_result_gpu_required(const memplan_result* result) {
  return figure_in(result, [](const Estimate& estimate) { return report::gpu_required(estimate); });
}

int64_t memplan_result_gpu_capacity(const memplan_result* result) {
  return figure_in(result, [](const Estimate& estimate) { return report::gpu_capacity(estimate); });
}

int64_t memplan_result_host_rank_peak(const memplan_result* result) {
  return figure_in(result, [](const Estimate& estimate) { return estimate.host.peak; });
}

int64_t memplan_result_host_node_peak(const memplan_result* result) {
  return figure_in(result, [](const Estimate& estimate) { return estimate.node_peak; });
}

int64_t memplan_result_host_capacity(const memplan_result* result) {
  return figure_in(result, [](const Estimate& estimate) { return estimate.resolved.job.hardware.host_memory; });
}

int64_t memplan_result_parameters_total(const memplan_result* result) {
  return figure_in(result, [](const Estimate& estimate) { return estimate.parameters.total; });
}

int64_t memplan_result_parameters_trainable(const memplan_result* result) {
  return figure_in(result, [](const Estimate& estimate) { return estimate.parameters.trainable; });
}
