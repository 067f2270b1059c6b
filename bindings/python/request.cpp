// The C API has no script reader, notices, line numbers or way to read a request back, so this uses the C++ class.
// Files and commands are added through it too: the C API would turn a KeyboardInterrupt in the reader into a status.
#include "request.h"

#include <pybind11/stl.h>

#include <map>

#include "base/errors.h"
#include "base/json.h"
#include "capi/boundary.h"
#include "input/settings.h"

namespace py = pybind11;
using namespace py::literals;

namespace memplan::python {
namespace {

using Lines = std::map<std::string, int>;  // by dotted path

void set_lines(Value& value, const std::string& prefix, const Lines& lines) {
  auto* members = value.get<Value::Object>();
  if (members == nullptr) return;
  for (auto& [name, member] : *members) {
    const auto found = lines.find(prefix + name);
    member.set_line(found != lines.end() ? found->second : value.line());
    set_lines(member, prefix + name + '.', lines);
  }
}

// The JSON was written by the package, so its own lines would mean nothing to the user.
Value settings_from(const std::string& json, const std::string& source, const Lines& lines = {}) {
  Value settings = capi::parse_settings(json, source);
  settings.set_line(0);
  set_lines(settings, "", lines);
  return settings;
}

void read_script(const std::filesystem::path& path, const std::vector<std::string>& arguments,
                 const ScriptEnvironment& environment, Request& request) {
  const py::gil_scoped_acquire gil;
  try {
    py::dict variables;
    for (const auto& [name, value] : environment) variables[py::bytes(name)] = py::bytes(value);
    py::module_::import("memplan._script")
        .attr("add_script")(py::cast(&request, py::return_value_policy::reference), py::bytes(path.string()), arguments,
                            variables);
  } catch (const py::error_already_set& error) {
    const py::module_ errors = py::module_::import("memplan._base_errors");
    if (!error.matches(errors.attr("InputError"))) throw;
    const auto message = py::str(error.value()).attr("encode")("utf-8", "replace").cast<std::string>();
    if (error.matches(errors.attr("UnsupportedError"))) throw Unsupported(message);
    throw InputError(message);
  }
}

Request new_request() {
  Request request;
  request.set_script_reader(read_script);
  return request;
}

void add_document(Request& request, const std::string& json, const std::string& source) {
  request.add_document(settings_from(json, source), source);
}

void add_keywords(Request& request, const std::string& json, const std::string& source) {
  const Value settings = settings_from(json, source);
  if (settings.find("output_dir") == nullptr) {
    request.add_keywords(settings, source);
  } else {
    // A whole TrainingArguments. add_settings only warns of unknown keys, so they are rejected first.
    read_layer(settings, {.source = source, .unknown_is_error = true}, request.environment());
    request.add_settings(settings, source);
  }
}

void add_arguments(Request& request, const std::string& json, const std::string& source, const Lines& lines,
                   const std::string& folder, const std::string& implied_by) {
  request.add_layer(settings_from(json, source, lines), {.source = source,
                                                         .folder = folder,
                                                         .reader = Reader::arguments,
                                                         .null_removes = false,
                                                         .implied_by = implied_by});
}

std::string given_by_spelling(const Request& request) {
  const Settings settings(request);
  Value given = Value::Object{};
  for (const Entry* entry : settings.entries()) {
    if (entry->implied_by.empty()) given[entry->spelling] = entry->value;
  }
  return to_json(given);
}

std::pair<std::string_view, std::string> describe_key(const std::string& key) {
  const KeyMeaning meaning = meaning_of(key);
  if (meaning.setting != nullptr) return {"setting", std::string(meaning.setting->name)};
  if (meaning.other != nullptr) return {meaning.other->effect == Effect::refused ? "refused" : "harmless", key};
  return {meaning.holds_keys ? "group" : "unknown", key};
}

}  // namespace

void define_request(py::module_& module) {
  py::class_<Request>(module, "Request")
      .def(py::init(&new_request))
      .def("copy", [](const Request& request) { return request; })
      .def("add_file", [](Request& request, const std::string& path) { request.add_file(path); })
      .def("add_command", &Request::add_command)
      .def("add_script", [](Request& request, const std::string& path,
                            const std::vector<std::string>& arguments) { request.add_script(path, arguments); })
      .def("add_document", add_document)
      .def("add_keywords", add_keywords)
      .def("add_arguments", add_arguments, "json"_a, "source"_a, py::kw_only(), "lines"_a = Lines{}, "folder"_a = "",
           "implied_by"_a = "")
      .def("add_notice",
           [](Request& request, const std::string& id, const std::string& message, const std::string& supplied_by) {
             request.add_notice({id, message, supplied_by});
           })
      .def("remove_key",
           [](Request& request, const std::string& key) {
             request.add_layer(Value::Object{{key, {}}}, {});
           })
      .def("given", given_by_spelling)
      .def("merged", [](const Request& request) { return to_json(request.merged()); });

  module.def("describe_key", describe_key);
}

cli::Owned<memplan_request> c_request(py::handle request) {
  const memplan_request wrapped{request.cast<const Request&>()};
  return cli::create<memplan_request>(memplan_request_copy, &wrapped);
}

cli::Failure current_failure() {
  const memplan_error error = capi::current_error();
  return cli::Failure(error.message, error.status, error.model.c_str());
}

}  // namespace memplan::python
