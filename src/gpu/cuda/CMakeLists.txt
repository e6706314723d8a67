# Only NVIDIA's headers are needed here. Its libraries are looked up at run time.
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "Leaving out the cuda device, which needs the CUDA toolkit, 12 or later")
  return()
endif()

# The part that needs no GPU, and that `make cuda-check` runs.
add_library(faltung_nvrtc OBJECT library.cc compiler.cc)
target_include_directories(faltung_nvrtc PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                ${PROJECT_SOURCE_DIR}/src)
target_include_directories(faltung_nvrtc SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(faltung_nvrtc PUBLIC fmt::fmt ${CMAKE_DL_LIBS})

faltung_module(cuda api.cc blas.cc driver.cc module.cc)
target_link_libraries(faltung_cuda PRIVATE faltung_nvrtc)

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(CUDNN_INCLUDE_DIR)
  target_sources(faltung_cuda PRIVATE cudnn.cc cudnn_api.cc)
  target_include_directories(faltung_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
else()
  message(STATUS "Building the cuda device without cuDNN 9; CUDNN_INCLUDE_DIR names its headers")
  target_sources(faltung_cuda PRIVATE no_cudnn.cc)
endif()
