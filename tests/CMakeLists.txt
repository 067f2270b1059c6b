add_subdirectory(capi)
add_subdirectory(fuzz)

find_package(Catch2 2 QUIET)
if(NOT Catch2_FOUND)
  # Homebrew has only Catch2 3.
  include(FetchContent)
  FetchContent_Declare(Catch2 GIT_REPOSITORY https://github.com/catchorg/Catch2.git GIT_TAG v2.13.10 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(Catch2)
endif()
file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(memplan_tests ${unit_sources})
target_include_directories(memplan_tests PRIVATE unit)
target_link_libraries(memplan_tests PRIVATE memplan_core Catch2::Catch2)
# Catch2's macros are slow to optimize, and the tests spend their time in the library.
target_compile_options(memplan_tests PRIVATE -O0)
add_test(NAME unit COMMAND memplan_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
