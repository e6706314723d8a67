# Only NVIDIA's headers are needed here. Its libraries are looked up at run time.
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "Leaving out the cuda device, which needs the CUDA toolkit, 12 or later")
  return()
endif()

# The part that can run without a GPU, as it does in `make cuda-check`.
add_library(faltung_cuda_planning OBJECT api.cc library.cc compiler.cc)
target_include_directories(faltung_cuda_planning PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                        ${PROJECT_SOURCE_DIR}/src)
target_include_directories(faltung_cuda_planning SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(faltung_cuda_planning PUBLIC fmt::fmt ${CMAKE_DL_LIBS})
set_target_properties(faltung_cuda_planning PROPERTIES UNITY_BUILD ${FALTUNG_UNITY})

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(CUDNN_INCLUDE_DIR)
  target_sources(faltung_cuda_planning PRIVATE cudnn.cc cudnn_api.cc)
  target_include_directories(faltung_cuda_planning SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
else()
  message(STATUS "Building the cuda device without cuDNN 9; CUDNN_INCLUDE_DIR names its headers")
  target_sources(faltung_cuda_planning PRIVATE no_cudnn.cc)
endif()

faltung_module(cuda blas.cc driver.cc module.cc)
target_link_libraries(faltung_cuda PRIVATE faltung_cuda_planning)
