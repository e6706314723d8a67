# What keeps the builds of `make sanitize` cheap: each folder is one translation unit, only the
# loops over elements are optimised, and only for this machine's instruction set.
foreach(target IN ITEMS faltung_objects faltung_tests)
  get_target_property(sources ${target} SOURCES)
  # No C++ test uses ONNX. `make fuzz` runs the importer under AddressSanitizer.
  list(FILTER sources EXCLUDE REGEX "/src/onnx/")
  set_target_properties(${target} PROPERTIES SOURCES "${sources}" UNITY_BUILD ON
                                             UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if("-O3" IN_LIST options)
      set(properties COMPILE_OPTIONS -O1)
    else()
      set(properties UNITY_GROUP ${group})
    endif()
    set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY COMPILE_OPTIONS)
    set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES ${properties})
  endforeach()
endforeach()
target_compile_options(faltung_objects PUBLIC -march=native)
target_compile_definitions(faltung_objects PUBLIC HWY_COMPILE_ONLY_STATIC _GLIBCXX_ASSERTIONS)

if(TARGET faltung_opencl)
  # The sanitizer's own symbols come from the executable.
  set_target_properties(faltung_opencl PROPERTIES LINK_OPTIONS "" UNITY_BUILD ON)
  add_dependencies(faltung_tests faltung_opencl)
endif()
