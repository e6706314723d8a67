#include "gpu/cuda/api.h"

#include <bit>

namespace faltung::gpu::cuda {

void Cuda::check(CUresult status, std::string_view call) const {
  if (status == CUDA_SUCCESS) return;
  if (status == CUDA_ERROR_STUB_LIBRARY)
    fail<DeviceError>("NVIDIA's driver is missing: this libcuda.so.1 is the toolkit's stub");
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(status, &name) != CUDA_SUCCESS ||
      cuGetErrorString(status, &meaning) != CUDA_SUCCESS)
    fail<DeviceError>("{} failed with status {}", call, static_cast<int>(status));
  fail<DeviceError>("{} failed with {} ({})", call, name, meaning);
}

void quietly(CUcontext context, const std::function<void()>& clean_up) noexcept {
  try {
    const Current current(context);
    clean_up();
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
  }
}

void* allocate_buffer(Int bytes) {
  const Cuda& cuda = loaded<Cuda>();
  CUdeviceptr buffer = 0;
  const CUresult status = cuda.cuMemAlloc(&buffer, bytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  cuda.check(status, "cuMemAlloc");
  return std::bit_cast<void*>(buffer);
}

void free_buffer(void* buffer) { FALTUNG_CALL(Cuda, cuMemFree, pointer({buffer})); }

}  // namespace faltung::gpu::cuda
