#include "interruption.h"

#include <chrono>
#include <exception>

#include "cli/limit.h"

namespace py = pybind11;

namespace memplan::python {
namespace {

using Clock = std::chrono::steady_clock;

// Asking Python takes the GIL, for which a busy thread makes us wait 5 ms.
constexpr std::chrono::milliseconds between_questions(20);

// Only that thread runs the handlers of signals. Importing `threading` would slow the command's start.
bool is_main_thread() {
  const py::object threading = py::module_::import("sys").attr("modules").attr("get")("threading");
  if (threading.is_none()) return true;
  return threading.attr("main_thread")().attr("ident").cast<unsigned long>() == PyThread_get_thread_ident();
}

}  // namespace

void run_interruptibly(const std::function<void()>& work, std::int64_t timeout_ms, py::handle cancel) {
  std::exception_ptr raised;
  bool cancelled = false;
  Clock::time_point next_question = Clock::now() + (cancel.is_none() ? between_questions : Clock::duration());
  std::function<bool()> is_cancelled = [&] {
    if (cancelled || Clock::now() < next_question) return cancelled;
    const py::gil_scoped_acquire gil;
    try {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      cancelled = !cancel.is_none() && py::bool_(cancel());
    } catch (const py::error_already_set&) {
      raised = std::current_exception();
      cancelled = true;
    }
    next_question = Clock::now() + between_questions;
    return cancelled;
  };
  if (cancel.is_none() && !is_main_thread()) is_cancelled = nullptr;
  try {
    cli::run_limited(timeout_ms, is_cancelled, work);
  } catch (const std::exception&) {
    if (!raised) throw;
  }
  if (raised) std::rethrow_exception(raised);
}

}  // namespace memplan::python
