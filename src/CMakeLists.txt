# The library is made of two parts, one built for speed and one for size. The tests link their
# objects directly, to reach what the shared library hides.
file(GLOB fast CONFIGURE_DEPENDS graph/*.cc ops/*.cc passes/*.cc runtime/*.cc
     runtime/verify/*.cc cpu/*.cc cpu/conv/*.cc cpu/int8/*.cc cpu/simd/*.cc io/file.cc io/atomic_file.cc)
# These print kernels, build graphs and read headers.
file(GLOB small CONFIGURE_DEPENDS functions/*.cc devices/*.cc group/*.cc modules/*.cc gpu/*.cc
     gpu/conv/*.cc gpu/kernels/*.cc selftest/*.cc)
if(NOT FALTUNG_KERNEL_TESTS_ONLY)
  file(GLOB more CONFIGURE_DEPENDS io/*.cc quantize/calibrate.cc quantize/rounding.cc)
  list(APPEND fast ${more})
  file(GLOB more CONFIGURE_DEPENDS train/*.cc onnx/*.cc onnx/operators/*.cc onnx/export/*.cc
       quantize/*.cc)
  list(REMOVE_ITEM more ${fast})
  list(APPEND small ${more})
endif()
list(REMOVE_DUPLICATES fast)

add_library(faltung_settings INTERFACE)
target_include_directories(faltung_settings INTERFACE ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(faltung_settings INTERFACE fmt::fmt hwy::hwy Threads::Threads
                                                 ${CMAKE_DL_LIBS})
if(NOT FALTUNG_KERNEL_TESTS_ONLY)
  target_link_libraries(faltung_settings INTERFACE GIF::GIF JPEG::JPEG PNG::PNG ZLIB::ZLIB
                                                   ${WEBP} ${WEBP_DEMUX}
                                                   nlohmann_json::nlohmann_json)
endif()
# The kernels keep vectors in arrays, which SVE's sizeless types do not allow. The few CPUs that have
# SSSE3 but not SSE4 are from before 2011, and run the scalar code.
target_compile_definitions(
  faltung_settings
  INTERFACE "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_SSSE3)")

set_source_files_properties(devices/devices.cc PROPERTIES
                            COMPILE_DEFINITIONS FALTUNG_VERSION="${PROJECT_VERSION}")
# Loops over elements want the vectoriser; the rest is smaller and builds faster without it.
file(GLOB loops CONFIGURE_DEPENDS cpu/simd/*.cc cpu/scalar_loops.cc graph/dtype.cc ops/conv.cc
     quantize/rounding.cc)
set_source_files_properties(${loops} PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno"
                                                SKIP_PRECOMPILE_HEADERS ON)

add_library(faltung_objects INTERFACE)
target_link_libraries(faltung_objects INTERFACE faltung_settings)
foreach(part IN ITEMS fast small)
  add_library(faltung_${part} OBJECT ${${part}})
  target_link_libraries(faltung_${part} PRIVATE faltung_settings)
  faltung_share_headers(faltung_${part})
  target_sources(faltung_objects INTERFACE $<TARGET_OBJECTS:faltung_${part}>)
endforeach()
faltung_build_small(faltung_small)

if(FALTUNG_KERNEL_TESTS_ONLY)
  # What only builds graphs compiles sooner without the optimiser.
  list(FILTER fast EXCLUDE REGEX "/src/cpu/")
  list(REMOVE_ITEM fast ${loops})
  set_source_files_properties(${fast} ${small} PROPERTIES COMPILE_OPTIONS -O0
                                                          SKIP_PRECOMPILE_HEADERS ON)
  return()
endif()

add_library(faltung SHARED)
add_library(faltung::faltung ALIAS faltung)
target_link_libraries(faltung PRIVATE faltung_objects)
target_include_directories(faltung PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(faltung PUBLIC cxx_std_20)
faltung_limit_exports(faltung)
# Its calls to itself need not go through the table of exports.
target_link_options(faltung PRIVATE LINKER:-Bsymbolic-functions)
# A minor version may add a field to a struct of options, which changes the ABI. A wheel cannot hold
# links, so there the library has just one name.
if(NOT SKBUILD)
  set_target_properties(faltung PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

# The library loads modules on demand, so that it needs none of their dependencies itself.
function(faltung_module name)
  add_library(faltung_${name} MODULE ${ARGN})
  target_include_directories(faltung_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                     ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(faltung_${name} PRIVATE fmt::fmt)
  target_link_options(faltung_${name} PRIVATE LINKER:--no-undefined)
  set_target_properties(faltung_${name} PROPERTIES UNITY_BUILD ${FALTUNG_UNITY})
  faltung_build_small(faltung_${name})
  faltung_limit_exports(faltung_${name})
  set_property(GLOBAL APPEND PROPERTY FALTUNG_MODULES faltung_${name})
  install(TARGETS faltung_${name} DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

add_subdirectory(c)
add_subdirectory(gpu/opencl)
add_subdirectory(gpu/cuda)

find_package(TIFF 4.5)
if(TIFF_FOUND)
  faltung_module(tiff io/tiff/module.cc)
  target_link_libraries(faltung_tiff PRIVATE TIFF::TIFF faltung)
  set_target_properties(faltung_tiff PROPERTIES INSTALL_RPATH $ORIGIN)
endif()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 COMPONENTS CXX)
if(MPI_FOUND)
  faltung_module(mpi mpi/module.cc)
  target_link_libraries(faltung_mpi PRIVATE MPI::MPI_CXX)
endif()
