find_path(PROTOZERO protozero/pbf_reader.hpp REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
target_sources(faltung_objects PRIVATE ${sources})
set_source_files_properties(message.cc read.cc write.cc TARGET_DIRECTORY faltung_objects
                            PROPERTIES INCLUDE_DIRECTORIES ${PROTOZERO})
