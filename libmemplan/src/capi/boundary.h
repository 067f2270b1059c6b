#pragma once

#include <memplan/memplan.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "capi/command.h"
#include "capi/time_limit.h"

struct memplan_error {
  memplan_status status = MEMPLAN_INTERNAL_ERROR;
  std::string message;
  std::string model;
  std::vector<memplan::Refusal> refusals;
};

struct memplan_context {
  memplan::Environment environment;
  memplan::CatalogOptions options;
  memplan::Catalog catalog;
  memplan::capi::TimeLimit time_limit;
};

struct memplan_request {
  memplan::Request request;
  memplan::capi::TimeLimit time_limit;
};

struct memplan_result {
  std::unique_ptr<const memplan::capi::Answer> answer;
  memplan::capi::TimeLimit time_limit;
};

// What every entry point does at the C boundary: check its arguments, and let no exception through.
namespace memplan::capi {

// These two are called from a catch block, and describe the exception in flight.
memplan_error current_error();
memplan_status report_failure(memplan_error** error) noexcept;

template <class Body>
memplan_status guard(memplan_error** error, Body body) noexcept {
  if (error != nullptr) *error = nullptr;
  try {
    body();
    return MEMPLAN_OK;
  } catch (...) {
    return report_failure(error);
  }
}

template <class T>
T& argument(T* pointer, const char* name) {
  if (pointer == nullptr) throw InvalidArgument(std::string("argument '") + name + "' is null");
  return *pointer;
}

// An output, which is null until the call has succeeded.
template <class T>
T*& output(T** pointer, const char* name) {
  return argument(pointer, name) = nullptr;
}

// The text, checked to be there and to be UTF-8.
const char* text_argument(const char* text, const char* name);
inline const char* optional_text_argument(const char* text, const char* name) {
  return text != nullptr ? text_argument(text, name) : nullptr;
}

// A copy of `base`, or else an empty request, that looks up what is added to it in the context's environment.
Request request_in(const memplan_context& context, const memplan_request* base);

// Adds a file that the library's caller names, and that may therefore be a pipe.
void add_callers_file(Request& request, const std::filesystem::path& path);

// A copy for the caller, who frees it with memplan_string_free.
char* owned_string(std::string_view text);

// Throws InputError unless the JSON is an object.
Value parse_settings(std::string_view json, const std::string& source);

}  // namespace memplan::capi
