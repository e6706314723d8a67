# What keeps the builds of `make sanitize` cheap: each folder is one translation unit, only the
# loops over elements are optimised, and only for this machine's instruction set.
get_target_property(sources faltung_objects SOURCES)
# No C++ test uses ONNX. `make fuzz` runs the importer under AddressSanitizer.
list(FILTER sources EXCLUDE REGEX "/src/onnx/")
set_target_properties(faltung_objects PROPERTIES SOURCES "${sources}")
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  string(MAKE_C_IDENTIFIER ${folder} group)
  get_source_file_property(options ${source} TARGET_DIRECTORY faltung_objects COMPILE_OPTIONS)
  if("-O3" IN_LIST options)
    set(properties COMPILE_OPTIONS -O1)
  else()
    set(properties UNITY_GROUP ${group})
  endif()
  set_property(SOURCE ${source} TARGET_DIRECTORY faltung_objects PROPERTY COMPILE_OPTIONS)
  set_source_files_properties(${source} TARGET_DIRECTORY faltung_objects PROPERTIES ${properties})
endforeach()
set_target_properties(faltung_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_target_properties(faltung_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(faltung_objects PUBLIC -march=native)
target_compile_definitions(faltung_objects PUBLIC HWY_COMPILE_ONLY_STATIC _GLIBCXX_ASSERTIONS)

if(TARGET faltung_opencl)
  # The sanitizer's own symbols come from the executable.
  set_target_properties(faltung_opencl PROPERTIES LINK_OPTIONS "" UNITY_BUILD ON)
  add_dependencies(faltung_tests faltung_opencl)
endif()
