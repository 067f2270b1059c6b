file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(memplan_cli ${sources})
set_target_properties(memplan_cli PROPERTIES OUTPUT_NAME memplan)
# Linked statically, the command can be copied anywhere, and starts sooner.
target_link_libraries(memplan_cli PRIVATE memplan_core Threads::Threads)
memplan_unity_by_folder(memplan_cli ${sources})
