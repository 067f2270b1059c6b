add_executable(memplan_jobs run_jobs.cpp)
target_link_libraries(memplan_jobs PRIVATE memplan_core)

if(MEMPLAN_FUZZ)
  add_executable(memplan_fuzz fuzz.cpp)
  target_link_libraries(memplan_fuzz PRIVATE memplan_core)
  target_link_options(memplan_fuzz PRIVATE -fsanitize=fuzzer)
endif()
