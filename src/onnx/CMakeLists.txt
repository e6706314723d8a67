file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
target_sources(faltung_objects PRIVATE ${sources})
