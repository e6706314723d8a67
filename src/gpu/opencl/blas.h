// Matrix products through CLBlast.
#pragma once

#include "gpu/driver.h"
#include "gpu/opencl/api.h"

namespace faltung::gpu::opencl {

class Blas {
 public:
  /// Chooses CLBlast's kernel for the device, and sets what it asks of a product in `target`.
  Blas(cl_device_id device, cl_context context, cl_command_queue queue, Target& target);
  static std::string version();
  /// Whether CLBlast multiplies with mad() there, which may have any accuracy.
  static bool uses_mad(cl_device_id device);

  /// Matrices at other offsets than its multiples have to be copied.
  Int alignment() const { return alignment_; }
  void multiply(const Gemm& gemm, Address a, Address b, Address c) const;

 private:
  cl_context context_;
  cl_command_queue queue_;
  Int alignment_;
  /// For float32 and float64, whether the kernel wants a row-major result.
  std::array<bool, 2> wants_rows_{};
};

}  // namespace faltung::gpu::opencl
