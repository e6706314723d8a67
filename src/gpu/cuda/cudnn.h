// Convolutions through cuDNN's graph API.
#pragma once

#include "gpu/cuda/api.h"

namespace faltung::gpu::cuda {

/// Such as "cuDNN 9.19.0". A DeviceError if it is missing, or was when this module was built.
std::string cudnn_version();

/// As Driver::convolutions.
using Planner = std::function<Offers(const ConvProblem&)>;
/// The queue's context is current during this call, and whenever an offer is asked for.
Planner open_cudnn(const Queue& queue);
/// Plans without a GPU, for the one that cuDNN's JSON describes. Nothing that it offers can be
/// launched. It takes cuDNN 9.8 or later.
Planner open_cudnn(const std::string& device_json);

/// Whether this version of cuDNN, such as 91002 for 9.10.2, computes the problem rightly in TF32.
bool has_sound_tf32(const ConvProblem& problem, int version);

}  // namespace faltung::gpu::cuda
