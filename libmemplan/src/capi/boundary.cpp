#include "capi/boundary.h"

#include <new>
#include <utility>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/json.h"
#include "report/terminal.h"

namespace memplan::capi {
namespace {

memplan_status current_status() noexcept {
  try {
    throw;
  } catch (const InvalidArgument&) {
    return MEMPLAN_INVALID_ARGUMENT;
  } catch (const Interrupted& interrupted) {
    return interrupted.cause() == Interrupted::Cause::timed_out ? MEMPLAN_TIMED_OUT : MEMPLAN_CANCELLED;
  } catch (const UnknownModel&) {
    return MEMPLAN_UNKNOWN_MODEL;
  } catch (const Unsupported&) {
    return MEMPLAN_UNSUPPORTED;
  } catch (const InputError&) {
    return MEMPLAN_BAD_INPUT;
  } catch (const std::bad_alloc&) {
    return MEMPLAN_OUT_OF_MEMORY;
  } catch (...) {
    return MEMPLAN_INTERNAL_ERROR;
  }
}

constexpr const char* out_of_memory_message = "memplan itself ran out of memory";

}  // namespace

memplan_error current_error() {
  memplan_error error{current_status()};
  try {
    throw;
  } catch (const UnknownModel& unknown) {
    error.message = unknown.what();
    error.model = unknown.id();
  } catch (const Unsupported& unsupported) {
    error.message = unsupported.what();
    for (const auto& [key, reason] : unsupported.refusals()) {
      error.refusals.push_back({report::printable(key), report::printable(reason)});
    }
  } catch (const std::bad_alloc&) {
    error.message = out_of_memory_message;
  } catch (const std::exception& exception) {
    error.message = exception.what();
  } catch (...) {
    error.message = "an unknown exception";
  }
  if (error.status == MEMPLAN_INTERNAL_ERROR) error.message.insert(0, "internal error: ");
  error.message = report::printable(error.message);
  return error;
}

memplan_status report_failure(memplan_error** error) noexcept {
  try {
    if (error != nullptr) *error = new memplan_error(current_error());
  } catch (...) {
    return MEMPLAN_OUT_OF_MEMORY;
  }
  return current_status();
}

const char* text_argument(const char* text, const char* name) {
  valid_utf8(&argument(text, name), [&](std::size_t) -> std::string {
    throw InvalidArgument(std::string("argument '") + name + "' is not UTF-8");
  });
  return text;
}

Request request_in(const memplan_context& context, const memplan_request* base) {
  Request request = base != nullptr ? base->request : Request(context.environment);
  request.set_environment(context.environment);
  return request;
}

void add_callers_file(Request& request, const std::filesystem::path& path) {
  Request changed = request;
  changed.set_environment(request.environment().allowing_pipe(path));
  changed.add_file(path);
  changed.set_environment(request.environment());
  request = std::move(changed);
}

char* owned_string(std::string_view text) {
  char* copy = new char[text.size() + 1];
  copy[text.copy(copy, text.size())] = '\0';
  return copy;
}

Value parse_settings(std::string_view json, const std::string& source) {
  Value settings = parse_json(json, source);
  if (settings.get<Value::Object>() == nullptr) throw InputError(source + ": settings must be a JSON object");
  return settings;
}

}  // namespace memplan::capi

const char* memplan_version() { return MEMPLAN_VERSION; }

const char* memplan_status_name(memplan_status status) {
  switch (status) {
    case MEMPLAN_OK: return "ok";
    case MEMPLAN_INVALID_ARGUMENT: return "invalid_argument";
    case MEMPLAN_BAD_INPUT: return "bad_input";
    case MEMPLAN_UNSUPPORTED: return "unsupported";
    case MEMPLAN_UNKNOWN_MODEL: return "unknown_model";
    case MEMPLAN_OUT_OF_MEMORY: return "out_of_memory";
    case MEMPLAN_TIMED_OUT: return "timed_out";
    case MEMPLAN_CANCELLED: return "cancelled";
    case MEMPLAN_INTERNAL_ERROR: break;
  }
  return "internal_error";
}

const char* memplan_error_message(const memplan_error* error) {
  return error != nullptr ? error->message.c_str() : memplan::capi::out_of_memory_message;
}

const char* memplan_error_model(const memplan_error* error) {
  return error != nullptr && error->status == MEMPLAN_UNKNOWN_MODEL ? error->model.c_str() : nullptr;
}

size_t memplan_error_refusal_count(const memplan_error* error) { return error != nullptr ? error->refusals.size() : 0; }

const char* memplan_error_refusal_key(const memplan_error* error, size_t index) {
  return index < memplan_error_refusal_count(error) ? error->refusals[index].key.c_str() : nullptr;
}

const char* memplan_error_refusal_reason(const memplan_error* error, size_t index) {
  return index < memplan_error_refusal_count(error) ? error->refusals[index].reason.c_str() : nullptr;
}

void memplan_error_free(memplan_error* error) { delete error; }

// NOLINTNEXTLINE(readability-non-const-parameter): the caller gives the text up
void memplan_string_free(char* text) { delete[] text; }
