# `make cuda-check`
if(NOT TARGET faltung_cuda)
  add_custom_target(cuda_check COMMAND echo "cuda-check needs the CUDA toolkit, 12 or later"
                    COMMAND false VERBATIM)
  return()
endif()

find_package(CUDAToolkit REQUIRED)
add_custom_target(cuda_check DEPENDS faltung_cuda)
set(checks compile_kernels)
if(CUDNN_INCLUDE_DIR)
  list(APPEND checks plan_engines)
endif()
foreach(check IN LISTS checks)
  add_executable(${check} EXCLUDE_FROM_ALL ${check}.cc)
  target_link_libraries(${check} PRIVATE faltung_objects faltung_cuda_planning)
  target_compile_options(${check} PRIVATE -O0)
  # It takes NVIDIA's libraries from the toolkit whose headers it was built with.
  set_target_properties(${check} PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
  add_dependencies(cuda_check ${check})
endforeach()
