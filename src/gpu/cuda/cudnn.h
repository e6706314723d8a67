// Convolutions through cuDNN's graph API.
#pragma once

#include "gpu/cuda/api.h"

namespace faltung::gpu::cuda {

/// Such as "cuDNN 9.19.0". A DeviceError if it is missing, or was when this module was built.
std::string cudnn_version();

/// As Driver::convolution.
using Planner =
    std::function<std::variant<std::unique_ptr<Convolution>, std::string>(const ConvProblem&)>;
/// The queue's context is current during this call, and during those of the result.
Planner open_cudnn(const Queue& queue);

}  // namespace faltung::gpu::cuda
