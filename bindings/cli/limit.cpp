#include "limit.h"

#include <exception>

#include "library.h"

namespace cli {

void run_limited(std::int64_t timeout_ms, std::function<bool()> is_cancelled, std::function<void()> work) {
  const memplan_is_cancelled ask = [](void* function) {
    return static_cast<int>((*static_cast<std::function<bool()>*>(function))());
  };
  const auto limit = create<memplan_limit>(memplan_limit_new, timeout_ms, is_cancelled ? ask : nullptr, &is_cancelled);
  struct Task {
    std::function<void()>& work;
    std::exception_ptr thrown;  // which cannot cross the C API
  } task{work, nullptr};
  const memplan_work run = [](void* data, memplan_error** /*error*/) {
    Task& running = *static_cast<Task*>(data);
    try {
      running.work();
    } catch (...) {
      running.thrown = std::current_exception();
    }
    return MEMPLAN_OK;
  };
  call(memplan_limit_apply, limit.get(), run, &task);
  if (task.thrown) std::rethrow_exception(task.thrown);
}

}  // namespace cli
