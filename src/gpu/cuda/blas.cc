// cuBLAS gives the same bits at every run if it has one stream and uses no atomics, as by default.
#include "gpu/cuda/blas.h"

#include <cublas_v2.h>

namespace faltung::gpu::cuda {
namespace {

// What NVIDIA recommends from Hopper on. Without its own, a recorded product would allocate.
constexpr Int kWorkspaceBytes = 32 << 20;

struct Cublas : Library {
  Cublas() : Library("cuBLAS", text("libcublas.so.{}", CUBLAS_VER_MAJOR)) {}

  void check(cublasStatus_t status, std::string_view call) const {
    if (status != CUBLAS_STATUS_SUCCESS)
      fail<DeviceError>("{} failed with {}", call, cublasGetStatusName(status));
  }

  FALTUNG_IMPORT(cublasCreate);
  FALTUNG_IMPORT(cublasDestroy);
  FALTUNG_IMPORT(cublasDgemmStridedBatched_64);
  FALTUNG_IMPORT(cublasGetProperty);
  FALTUNG_IMPORT(cublasGetStatusName);
  FALTUNG_IMPORT(cublasSetMathMode);
  FALTUNG_IMPORT(cublasSetStream);
  FALTUNG_IMPORT(cublasSetWorkspace);
  FALTUNG_IMPORT(cublasSgemmStridedBatched_64);
};

}  // namespace

std::string Blas::version() {
  const auto part = [](libraryPropertyType which) {
    int value = 0;
    FALTUNG_CALL(Cublas, cublasGetProperty, which, &value);
    return value;
  };
  return text("cuBLAS {}.{}.{}", part(MAJOR_VERSION), part(MINOR_VERSION), part(PATCH_LEVEL));
}

Blas::Blas(const Queue& queue)
    : workspace_(own(queue.context, allocate_buffer(kWorkspaceBytes), free_buffer)) {
  if (!workspace_) fail<DeviceError>("out of memory: cuBLAS needs {} bytes", kWorkspaceBytes);
  cublasHandle_t handle = nullptr;
  FALTUNG_CALL(Cublas, cublasCreate, &handle);
  handle_ = own(queue.context, handle, loaded<Cublas>().cublasDestroy);
  // In this order, since setting the stream forgets the workspace.
  FALTUNG_CALL(Cublas, cublasSetStream, handle, queue.stream);
  FALTUNG_CALL(Cublas, cublasSetWorkspace, handle, workspace_.get(), kWorkspaceBytes);
}

void Blas::multiply(const Gemm& gemm, Address a, Address b, Address c) {
  const Cublas& cublas = loaded<Cublas>();
  const bool tf32 = gemm.allows_tf32 && gemm.dtype == DType::float32;
  FALTUNG_CALL(Cublas, cublasSetMathMode, handle_.get(),
               tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH);
  // To cuBLAS, which is column-major, each matrix is its transpose. So it computes c' = b' a'.
  const auto run = [&]<class T>(auto function, T one) {
    const T kept = gemm.accumulates ? one : 0;
    return function(handle_.get(), gemm.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                    gemm.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, gemm.n, gemm.m, gemm.k, &one,
                    b.as<T>(), gemm.transpose_b ? gemm.k : gemm.n, gemm.k * gemm.n,  //
                    a.as<T>(), gemm.transpose_a ? gemm.m : gemm.k, gemm.m * gemm.k,  //
                    &kept, c.as<T>(), gemm.n, gemm.m * gemm.n, gemm.batch);
  };
  if (gemm.dtype == DType::float64) {
    cublas.check(run(cublas.cublasDgemmStridedBatched_64, 1.0), "cublasDgemmStridedBatched");
  } else {
    cublas.check(run(cublas.cublasSgemmStridedBatched_64, 1.0F), "cublasSgemmStridedBatched");
  }
}

}  // namespace faltung::gpu::cuda
