#pragma once

#include <memplan/memplan.h>

#include <memory>
#include <stdexcept>
#include <string>

// The C API with ownership and exceptions. The command uses nothing else of the library.
namespace cli {

class Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& message, memplan_status status = MEMPLAN_BAD_INPUT, const char* model = nullptr)
      : std::runtime_error(message), status_(status), model_(model != nullptr ? model : "") {}
  memplan_status status() const { return status_; }
  const std::string& model() const { return model_; }  // the hub id behind MEMPLAN_UNKNOWN_MODEL

 private:
  memplan_status status_;
  std::string model_;
};

struct Free {
  void operator()(memplan_context* context) const { memplan_context_free(context); }
  void operator()(memplan_request* request) const { memplan_request_free(request); }
  void operator()(memplan_result* result) const { memplan_result_free(result); }
  void operator()(memplan_error* error) const { memplan_error_free(error); }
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
  if (status != MEMPLAN_OK) throw Failure(memplan_error_message(error), status, memplan_error_model(error));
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
