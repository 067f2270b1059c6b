#pragma once

#include <pybind11/pybind11.h>

#include "cli/library.h"

// The part of memplan._native that the C API cannot serve. Only request.cpp sees the library's internal headers.
namespace memplan::python {

// Adds the classes Request and Environment, and the functions describe_key, limit and stop_if_interrupted.
void define_request(pybind11::module_& module);

// A copy of a Python Request, for the C API. The GIL must be held.
cli::Owned<memplan_request> c_request(pybind11::handle request);

// Called from a catch block. Gives the exception in flight the status and the message that the C API would.
cli::Failure current_failure();

}  // namespace memplan::python
