find_path(PROTOZERO protozero/pbf_reader.hpp REQUIRED)
target_include_directories(faltung_objects SYSTEM PRIVATE ${PROTOZERO})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
target_sources(faltung_objects PRIVATE ${sources})
