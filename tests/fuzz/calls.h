// Calls of the C API that end the run at any broken promise.
#pragma once

#include <memplan/memplan.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

namespace fuzz {

inline void require(bool holds, std::string_view promise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", std::string(promise).c_str());
  std::abort();
}

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline const memplan_context* context() {
  static const Owned<memplan_context> shared = [] {
    memplan_context* made = nullptr;
    require(memplan_context_new(nullptr, &made, nullptr) == MEMPLAN_OK, "a context can be made");
    return Owned<memplan_context>(made, memplan_context_free);
  }();
  return shared.get();
}

template <class Function, class... Arguments>
bool succeeds(Function function, Arguments... arguments) {
  memplan_error* error = nullptr;
  const memplan_status status = function(arguments..., &error);
  require(status != MEMPLAN_INTERNAL_ERROR, error != nullptr ? memplan_error_message(error) : "no internal error");
  require((status == MEMPLAN_OK) == (error == nullptr), "a failure has an error");
  memplan_error_free(error);
  return status == MEMPLAN_OK;
}

}  // namespace fuzz
