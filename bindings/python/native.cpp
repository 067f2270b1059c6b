// memplan._native: commands and their answers through the C API, with JSON text in and out. _native.pyi describes it.
#include <memplan/memplan.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <exception>

#include "cli/commands.h"
#include "cli/library.h"
#include "interruption.h"
#include "request.h"

namespace py = pybind11;

namespace memplan::python {
namespace {

struct Answer {
  cli::Owned<memplan_result> result;
};

void raise_error(const cli::Failure& failure) {
  const py::object from_status = py::module_::import("memplan._base_errors").attr("from_status");
  const py::object error = from_status(memplan_status_name(failure.status()), py::bytes(failure.what()),
                                       failure.model(), failure.refusals());
  py::set_error(py::type::of(error), error);
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const py::builtin_exception&) {
    throw;
  } catch (const cli::Failure& failure) {
    raise_error(failure);
  } catch (const std::exception&) {
    raise_error(current_failure());
  }
}

// Call it with the GIL held: it reads the environment, which another Python thread could be changing.
cli::Owned<memplan_context> new_context(const std::string& options) {
  return cli::create<memplan_context>(memplan_context_new, options.c_str());
}

void without_gil(const std::function<void()>& work) {
  run_interruptibly([&] {
    const py::gil_scoped_release release;
    work();
  });
}

py::object run_limited(const py::function& work, std::int64_t timeout_ms, py::handle cancel) {
  py::object result;
  run_interruptibly([&] { result = work(); }, timeout_ms, cancel);
  return result;
}

Answer run(const std::string& command, py::handle given, const std::string& options,
           const std::string& context_options) {
  const auto context = new_context(context_options);
  const auto request = c_request(given);
  Answer answer;
  without_gil([&] {
    answer.result =
        cli::create<memplan_result>(memplan_run, context.get(), command.c_str(), request.get(), options.c_str());
  });
  return answer;
}

std::int64_t peak_allocated(py::handle given, const std::string& context_options) {
  const auto context = new_context(context_options);
  const auto request = c_request(given);
  std::int64_t bytes = 0;
  without_gil([&] { cli::call(memplan_peak_allocated, context.get(), request.get(), &bytes); });
  return bytes;
}

py::bytes render(const Answer& answer, const std::string& format) {
  std::string text;
  without_gil([&] { text = cli::render(*answer.result, format); });
  return text;
}

int run_command_line(const std::vector<std::string>& words, py::handle base) {
  const auto request = c_request(base);
  const py::gil_scoped_release release;
  return cli::dispatch(words, request.get());
}

std::pair<bool, std::int64_t> restrictions_in(const std::vector<std::string>& words) {
  cli::Arguments arguments(words, nullptr);
  const bool confined = arguments.take_option("--confine").has_value();
  return {confined, arguments.take_timeout_ms()};
}

void define(py::module_& module) {
  py::register_local_exception_translator(translate);
  define_request(module);
  py::class_<Answer>(module, "Answer").def("render", render);
  module.def("version", memplan_version);
  module.def("run", run);
  module.def("peak_allocated", peak_allocated);
  module.def("run_command_line", run_command_line);
  module.def("restrictions_in", restrictions_in);
  module.def("run_limited", run_limited);
}

}  // namespace
}  // namespace memplan::python

PYBIND11_MODULE(_native, module) { memplan::python::define(module); }
