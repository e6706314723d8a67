# `make cuda-check`
if(TARGET faltung_cuda)
  add_executable(compile_kernels EXCLUDE_FROM_ALL compile_kernels.cc)
  target_link_libraries(compile_kernels PRIVATE faltung_objects faltung_nvrtc)
  target_compile_options(compile_kernels PRIVATE -O0)
  # It takes NVRTC from the toolkit whose headers it was built with.
  find_package(CUDAToolkit REQUIRED)
  set_target_properties(compile_kernels PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
  add_custom_target(cuda_check DEPENDS faltung_cuda compile_kernels)
else()
  add_custom_target(cuda_check COMMAND echo "cuda-check needs the CUDA toolkit, 12 or later"
                    COMMAND false VERBATIM)
endif()
