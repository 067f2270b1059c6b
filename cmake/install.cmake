include(CMakePackageConfigHelpers)

install(TARGETS memplan_cli RUNTIME COMPONENT command)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/memplan)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
install(TARGETS memplan_shared EXPORT memplan-shared INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS memplan_core EXPORT memplan-static INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT memplan-shared NAMESPACE memplan:: DESTINATION ${package_dir})
install(EXPORT memplan-static NAMESPACE memplan:: DESTINATION ${package_dir})
install(FILES libmemplan/include/memplan/memplan.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/memplan)

write_basic_package_version_file(memplan-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/memplan-config.cmake ${PROJECT_BINARY_DIR}/memplan-config-version.cmake DESTINATION ${package_dir})

# Paths are relative to the .pc file, so that it stays true under `cmake --install --prefix`.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(NOT Iconv_IS_BUILT_IN)
  set(pc_iconv " -liconv")
endif()
configure_file(cmake/memplan.pc.in memplan.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/memplan.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
