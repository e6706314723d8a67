# The tests link these objects directly, to reach what the shared library hides.
file(GLOB sources CONFIGURE_DEPENDS *.cc graph/*.cc ops/*.cc functions/*.cc passes/*.cc
     runtime/*.cc runtime/verify/*.cc cpu/*.cc cpu/conv/*.cc cpu/simd/*.cc gpu/*.cc gpu/conv/*.cc
     gpu/kernels/*.cc selftest/*.cc io/file.cc io/atomic_file.cc)
add_library(faltung_objects OBJECT ${sources})
target_include_directories(faltung_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(faltung_objects PUBLIC fmt::fmt hwy::hwy Threads::Threads)
# The kernels keep vectors in arrays, which SVE's sizeless types do not allow.
target_compile_definitions(faltung_objects PUBLIC
                           "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
set_source_files_properties(devices.cc PROPERTIES
                            COMPILE_DEFINITIONS FALTUNG_VERSION="${PROJECT_VERSION}")

# Loops over elements want the vectoriser; the rest is smaller and builds faster without it.
file(GLOB loops CONFIGURE_DEPENDS cpu/simd/*.cc cpu/scalar_loops.cc graph/dtype.cc ops/conv.cc)
set_source_files_properties(${loops} PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")

# These print kernels and build graphs, where size counts and speed does not.
file(GLOB small CONFIGURE_DEPENDS gpu/*.cc gpu/conv/*.cc gpu/kernels/*.cc selftest/*.cc)
set_source_files_properties(${small} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

if(FALTUNG_KERNEL_TESTS_ONLY)
  # What only builds graphs compiles sooner without the optimiser.
  list(FILTER sources EXCLUDE REGEX "/src/cpu/")
  list(REMOVE_ITEM sources ${loops})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
  return()
endif()

file(GLOB io_sources CONFIGURE_DEPENDS io/*.cc)
target_sources(faltung_objects PRIVATE ${io_sources})
target_link_libraries(faltung_objects PUBLIC JPEG::JPEG PNG::PNG)

file(GLOB train_sources CONFIGURE_DEPENDS train/*.cc)
target_sources(faltung_objects PRIVATE ${train_sources})
target_link_libraries(faltung_objects PRIVATE nlohmann_json::nlohmann_json PUBLIC ZLIB::ZLIB)
# These build graphs and headers, where size counts and speed does not.
set_source_files_properties(${train_sources} io/safetensors.cc PROPERTIES
                            COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

add_subdirectory(onnx)

add_library(faltung SHARED)
add_library(faltung::faltung ALIAS faltung)
target_link_libraries(faltung PRIVATE faltung_objects)
target_include_directories(faltung PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(faltung PUBLIC cxx_std_20)
faltung_limit_exports(faltung)
# A minor version may add a field to a struct of options, which changes the ABI. A wheel cannot hold
# links, so there the library has just one name.
if(NOT SKBUILD)
  set_target_properties(faltung PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

# The library loads modules on demand, so that it needs none of their dependencies itself.
target_link_libraries(faltung_objects PUBLIC ${CMAKE_DL_LIBS})
function(faltung_module name)
  add_library(faltung_${name} MODULE ${ARGN})
  target_include_directories(faltung_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                     ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(faltung_${name} PRIVATE fmt::fmt)
  target_link_options(faltung_${name} PRIVATE LINKER:--no-undefined)
  faltung_limit_exports(faltung_${name})
  install(TARGETS faltung_${name} DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

add_subdirectory(gpu/opencl)
add_subdirectory(gpu/cuda)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 COMPONENTS CXX)
if(MPI_FOUND)
  faltung_module(mpi mpi/module.cc)
  target_link_libraries(faltung_mpi PRIVATE MPI::MPI_CXX)
endif()
