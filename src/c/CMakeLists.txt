add_library(faltung_c SHARED api.cc)
add_library(faltung::c ALIAS faltung_c)
target_link_libraries(faltung_c PRIVATE faltung)
target_include_directories(faltung_c PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(faltung_c PRIVATE FALTUNG_VERSION="${PROJECT_VERSION}")
set_target_properties(faltung_c PROPERTIES OUTPUT_NAME faltung-c EXPORT_NAME c SOVERSION 1
                                           INSTALL_RPATH $ORIGIN)
faltung_build_small(faltung_c)
faltung_limit_exports(faltung_c)
