file(GLOB sources CONFIGURE_DEPENDS *.cc commands/*.cc run/*.cc train/*.cc)
add_executable(faltung_cli ${sources})
set_target_properties(faltung_cli PROPERTIES OUTPUT_NAME faltung)
target_include_directories(faltung_cli PRIVATE .)
target_link_libraries(faltung_cli PRIVATE faltung CLI11::CLI11 fmt::fmt
                                          nlohmann_json::nlohmann_json Threads::Threads
                                          ${UTF8PROC})
faltung_share_headers(faltung_cli)
faltung_build_small(faltung_cli)
