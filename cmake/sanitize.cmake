# What keeps the builds of `make sanitize` and `make odr-check` cheap, besides FALTUNG_UNITY: the
# loops over elements are barely optimised, and only for this machine's instruction set.
get_target_property(sources faltung_fast SOURCES)
foreach(source IN LISTS sources)
  get_source_file_property(options ${source} TARGET_DIRECTORY faltung_fast COMPILE_OPTIONS)
  if("-O3" IN_LIST options)
    set_source_files_properties(${source} TARGET_DIRECTORY faltung_fast
                                PROPERTIES COMPILE_OPTIONS -O1)
  endif()
endforeach()
target_compile_options(faltung_settings INTERFACE -march=native)
target_compile_definitions(faltung_settings INTERFACE HWY_COMPILE_ONLY_STATIC _GLIBCXX_ASSERTIONS)

if(TARGET faltung_opencl AND TARGET faltung_tests)
  # The sanitizer's own symbols come from the executable.
  set_target_properties(faltung_opencl PROPERTIES LINK_OPTIONS "")
  add_dependencies(faltung_tests faltung_opencl)
endif()
