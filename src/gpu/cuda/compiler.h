// Generated kernels become machine code through NVRTC, which needs no GPU.
#pragma once

#include <string>

namespace faltung::gpu::cuda {

/// Such as "NVRTC 13.0". A DeviceError if it is missing.
std::string nvrtc_version();

/// What a compiled kernel depends on, besides its source, its architecture and NVRTC's version.
std::string compiler_settings();

/// The cubin of a kernel for an architecture, which is 90 for sm_90. For one that NVRTC does not
/// know, it is the PTX of the newest before it, which the driver compiles when it loads it.
std::string compile_kernel(const std::string& source, int architecture);

}  // namespace faltung::gpu::cuda
