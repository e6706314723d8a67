# What `cmake --install` and pip install: the libraries, the command and the C header. The former
# adds the C++ headers and a package for find_package(faltung).
include(CMakePackageConfigHelpers)

install(TARGETS faltung EXPORT faltung INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(faltung_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS faltung_cli)

install(TARGETS faltung_c EXPORT faltung INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# Its paths start from its own folder, so the prefix can be moved.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/faltung.pc.in faltung.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/faltung.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(SKBUILD)
  install(FILES include/faltung/c_api.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/faltung)
  install(FILES ${DLPACK}/dlpack/dlpack.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/dlpack)
  return()
endif()

install(DIRECTORY include/faltung TYPE INCLUDE)
# The public headers need no other package, so the exported target is the whole configuration.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/faltung)
install(EXPORT faltung NAMESPACE faltung:: FILE faltungConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(faltungConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/faltungConfigVersion.cmake DESTINATION ${package_dir})
