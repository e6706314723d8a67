# Most of the time to compile a file goes to the same standard headers. A build that is made once
# reads them once for each folder. One that is kept precompiles them, so that a change to one file
# still rebuilds only that file.
function(faltung_share_headers target)
  if(NOT FALTUNG_UNITY)
    target_precompile_headers(
      ${target} PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <filesystem> <functional>
      <map> <memory> <mutex> <numeric> <optional> <random> <set> <span> <string> <unordered_map>
      <variant> <vector> <fmt/core.h> ${ARGN})
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes the included source files for headers, where private types would be a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    # CMake keeps a file with flags of its own out of its group.
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
