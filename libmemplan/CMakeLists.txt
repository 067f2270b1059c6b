file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(memplan_core STATIC ${sources})
target_include_directories(memplan_core PUBLIC include src)
target_link_libraries(memplan_core PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json yaml-cpp)
