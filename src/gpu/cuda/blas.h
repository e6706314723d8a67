// Matrix products through cuBLAS.
#pragma once

#include "gpu/cuda/api.h"

struct cublasContext;

namespace faltung::gpu::cuda {

/// Its caller makes the queue's context current.
class Blas {
 public:
  /// Such as "cuBLAS 13.1.0". A DeviceError if it is missing.
  static std::string version();

  explicit Blas(const Queue& queue);
  void multiply(const Gemm& gemm, Address a, Address b, Address c);

 private:
  Owned<void*> workspace_;
  Owned<cublasContext*> handle_;
};

}  // namespace faltung::gpu::cuda
