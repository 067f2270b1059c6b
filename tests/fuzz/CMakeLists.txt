add_executable(memplan_fuzz fuzz.cpp)
target_link_libraries(memplan_fuzz PRIVATE memplan_core)
target_link_options(memplan_fuzz PRIVATE -fsanitize=fuzzer)
