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
  FALTUNG_IMPORT(cublasGemmStridedBatchedEx_64);
  FALTUNG_IMPORT(cublasGetProperty);
  FALTUNG_IMPORT(cublasGetStatusName);
  FALTUNG_IMPORT(cublasSetStream);
  FALTUNG_IMPORT(cublasSetWorkspace);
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
  // In the order of Factors.
  constexpr std::array kFloat32Sums = {CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32,
                                       CUBLAS_COMPUTE_32F_FAST_16BF};
  // To cuBLAS, which is column-major, each matrix is its transpose. So it computes c' = b' a'.
  const auto run = [&]<class T>(T one, cudaDataType type, cublasComputeType_t sums) {
    const T kept = gemm.accumulates ? one : 0;
    FALTUNG_CALL(Cublas, cublasGemmStridedBatchedEx_64, handle_.get(),
                 gemm.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                 gemm.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, gemm.n, gemm.m, gemm.k, &one,  //
                 b.as<T>(), type, gemm.transpose_b ? gemm.k : gemm.n, gemm.k * gemm.n,        //
                 a.as<T>(), type, gemm.transpose_a ? gemm.m : gemm.k, gemm.m * gemm.k,        //
                 &kept, c.as<T>(), type, gemm.n, gemm.m * gemm.n, gemm.batch, sums,
                 CUBLAS_GEMM_DEFAULT);
  };
  if (gemm.dtype == DType::float64) {
    run(1.0, CUDA_R_64F, CUBLAS_COMPUTE_64F);
  } else {
    run(1.0F, CUDA_R_32F, kFloat32Sums[static_cast<std::size_t>(gemm.factors)]);
  }
}

}  // namespace faltung::gpu::cuda
