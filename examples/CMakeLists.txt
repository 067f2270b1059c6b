# A project of its own, built against an installed memplan:
#   cmake -S examples -B /tmp/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/examples
cmake_minimum_required(VERSION 3.22)
project(memplan_examples LANGUAGES C)

find_package(memplan 1 REQUIRED)

add_executable(pick_node pick_node.c)
set_target_properties(pick_node PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(pick_node PRIVATE memplan::memplan)
