// Generated kernels become machine code through NVRTC, which needs no GPU.
#pragma once

#include <string>

namespace faltung::gpu::cuda {

/// Such as "NVRTC 13.0". A DeviceError if it is missing.
std::string nvrtc_version();

/// What a cubin depends on, besides its source, its architecture and NVRTC's version.
std::string compiler_settings();

/// The cubin of a kernel for an architecture, which is 90 for sm_90.
std::string compile_cubin(const std::string& source, int architecture);

}  // namespace faltung::gpu::cuda
