# The C++ dependencies of a pip build, from the PyPI packages that pyproject.toml asks for.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# Sets `result` to the folder that holds a package. pip names it anew for each build, so it is reached through a link
# in the build folder, which lets a compiler cache know the headers again.
function(memplan_find_pypi_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.metadata as m; print(m.distribution('${name}').locate_file(''))"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "${name} is not installed. Without build isolation, first install what pyproject.toml requires.")
  endif()
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/pypi)
  file(CREATE_LINK "${folder}" ${PROJECT_BINARY_DIR}/pypi/${name} SYMBOLIC)
  set(${result} ${PROJECT_BINARY_DIR}/pypi/${name} PARENT_SCOPE)
endfunction()

function(memplan_import_headers target name below)
  memplan_find_pypi_package(${name} folder)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${folder}/${below})
endfunction()

memplan_import_headers(nlohmann_json::nlohmann_json nlohmann-json nlohmann_json/include)
memplan_import_headers(Eigen3::Eigen cmeel-eigen cmeel.prefix/include/eigen3)

# Compiled in, so that it cannot meet another fmt in the same interpreter.
memplan_import_headers(fmt::fmt cmeel-fmt cmeel.prefix/include)
target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY FMT_DEPRECATED_HEAVY_CORE)

# yaml-cpp comes only as a shared library, which goes into the wheel.
memplan_find_pypi_package(cmeel-yaml-cpp yaml_cpp_folder)
find_package(yaml-cpp CONFIG REQUIRED PATHS ${yaml_cpp_folder}/cmeel.prefix NO_DEFAULT_PATH)

memplan_find_pypi_package(pybind11 pybind11_folder)
find_package(pybind11 CONFIG REQUIRED PATHS ${pybind11_folder}/pybind11 NO_DEFAULT_PATH)
