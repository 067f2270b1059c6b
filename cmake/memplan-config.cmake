# find_package(memplan) gives memplan::memplan, the shared library. COMPONENTS static adds memplan::static, which needs
# the CXX language and the libraries that it was built with.
include("${CMAKE_CURRENT_LIST_DIR}/memplan-shared.cmake")

if("static" IN_LIST memplan_FIND_COMPONENTS)
  include(CMakeFindDependencyMacro)
  find_dependency(fmt)
  find_dependency(yaml-cpp)
  find_dependency(Iconv)
  find_dependency(Threads)
  include("${CMAKE_CURRENT_LIST_DIR}/memplan-static.cmake")
  set(memplan_static_FOUND TRUE)
endif()
