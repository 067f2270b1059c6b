#pragma once

#include <memplan/memplan.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// The C API with ownership and exceptions. The command uses nothing else of the library.
namespace cli {

class Failure : public std::runtime_error {
 public:
  using Refusals = std::vector<std::pair<std::string, std::string>>;  // keys and reasons

  explicit Failure(const std::string& message, memplan_status status = MEMPLAN_BAD_INPUT)
      : std::runtime_error(message), status_(status) {}
  Failure(const memplan_error* error, memplan_status status) : Failure(memplan_error_message(error), status) {
    if (const char* model = memplan_error_model(error)) model_ = model;
    for (std::size_t i = 0; i < memplan_error_refusal_count(error); ++i) {
      refusals_.emplace_back(memplan_error_refusal_key(error, i), memplan_error_refusal_reason(error, i));
    }
  }

  memplan_status status() const { return status_; }
  const std::string& model() const { return model_; }  // the hub id behind MEMPLAN_UNKNOWN_MODEL
  const Refusals& refusals() const { return refusals_; }

 private:
  memplan_status status_;
  std::string model_;
  Refusals refusals_;
};

struct Free {
  void operator()(memplan_context* context) const { memplan_context_free(context); }
  void operator()(memplan_request* request) const { memplan_request_free(request); }
  void operator()(memplan_result* result) const { memplan_result_free(result); }
  void operator()(memplan_error* error) const { memplan_error_free(error); }
  void operator()(memplan_limit* limit) const { memplan_limit_free(limit); }
  void operator()(char* text) const { memplan_string_free(text); }
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

// Calls a function whose last parameter is its error, and throws if it fails.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  memplan_error* error = nullptr;
  const memplan_status status = function(arguments..., &error);
  const Owned<memplan_error> owned(error);
  if (status != MEMPLAN_OK) throw Failure(error, status);
}

// The same for a function that hands out a T just before its error.
template <class T, class Function, class... Arguments>
Owned<T> create(Function function, Arguments... arguments) {
  T* created = nullptr;
  call(function, arguments..., &created);
  return Owned<T>(created);
}

inline std::string render(const memplan_result& result, const std::string& format) {
  char* text = nullptr;
  std::size_t size = 0;
  call(memplan_result_render, &result, format.c_str(), &text, &size);
  const Owned<char> owned(text);
  return {text, size};
}

}  // namespace cli
