#pragma once

#include "gpu/cuda/api.h"

namespace faltung::gpu::cuda {

struct Hardware {
  CUdevice device;
  /// 90 for sm_90.
  int architecture;
  /// Tells the device and NVIDIA's libraries from any other.
  std::string description;
  /// Why cuDNN is not to be used; empty if it is.
  std::string without_cudnn;
};

std::unique_ptr<Driver> open(const Hardware& hardware);

}  // namespace faltung::gpu::cuda
