# The native command's code is compiled in, so that the package's `memplan` has the same commands.
file(GLOB command_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bindings/cli/*.cpp)
list(FILTER command_sources EXCLUDE REGEX "/main\\.cpp$")
file(GLOB module_sources CONFIGURE_DEPENDS *.cpp)

pybind11_add_module(_native MODULE NO_EXTRAS ${module_sources} ${command_sources})
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/bindings)
target_link_libraries(_native PRIVATE memplan_core Threads::Threads)
memplan_unity_by_folder(_native ${module_sources} ${command_sources})
if(APPLE)
  set_target_properties(_native PROPERTIES INSTALL_RPATH @loader_path)
else()
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
endif()

install(TARGETS _native LIBRARY DESTINATION memplan COMPONENT python)
install(FILES $<TARGET_FILE:yaml-cpp::yaml-cpp> RENAME $<TARGET_SONAME_FILE_NAME:yaml-cpp::yaml-cpp>
        DESTINATION memplan COMPONENT python)

# The licences of the code that the wheel holds.
foreach(package cmeel-yaml-cpp nlohmann-json pybind11)
  string(REPLACE - _ name ${package})
  file(GLOB licence ${PROJECT_BINARY_DIR}/pypi/${package}/${name}-*.dist-info/license*/LICENSE)
  install(FILES ${licence} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${package} COMPONENT python)
endforeach()
