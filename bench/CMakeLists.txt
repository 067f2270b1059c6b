add_executable(memplan_events dump_events.cpp)
target_link_libraries(memplan_events PRIVATE memplan_core)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(memplan_benchmark estimate_benchmark.cpp)
  target_link_libraries(memplan_benchmark PRIVATE memplan_core benchmark::benchmark)
endif()
