// Exchanging tensors with other libraries. Include <dlpack/dlpack.h> to look inside the struct.
#pragma once

#include <faltung/tensor.h>

struct DLManagedTensor;

namespace FALTUNG_API faltung {

/// Takes over `managed`, and shares its memory if that is compact and aligned; other data is
/// copied. The deleter, if there is one, runs exactly once, also if this throws. CUDA data
/// gives a tensor on that `cuda` device, and must be ready or be queued on CUDA's default stream.
Tensor from_dlpack(DLManagedTensor* managed);

/// Shares the tensor's memory until the result's deleter is called, from any thread. A read-only
/// tensor is copied, since the struct cannot tell its consumer not to write. CUDA data is ready for
/// any stream, and the deleter waits for them all. An OpenCL tensor is a DeviceError.
DLManagedTensor* to_dlpack(const Tensor& tensor);

}  // namespace FALTUNG_API faltung
