// CUDA's driver API, with checked calls and owned handles.
#pragma once

#include <cuda.h>

#include "gpu/cuda/library.h"
#include "gpu/driver.h"

namespace faltung::gpu::cuda {

struct Cuda : Library {
  Cuda() : Library("NVIDIA's driver", "libcuda.so.1") {}
  void check(CUresult status, std::string_view call) const;

  FALTUNG_IMPORT(cuCtxPopCurrent);
  FALTUNG_IMPORT(cuCtxPushCurrent);
  FALTUNG_IMPORT(cuCtxSynchronize);
  FALTUNG_IMPORT(cuDeviceGet);
  FALTUNG_IMPORT(cuDeviceGetAttribute);
  FALTUNG_IMPORT(cuDeviceGetCount);
  FALTUNG_IMPORT(cuDeviceGetName);
  FALTUNG_IMPORT(cuDevicePrimaryCtxRelease);
  FALTUNG_IMPORT(cuDevicePrimaryCtxRetain);
  FALTUNG_IMPORT(cuDeviceTotalMem);
  FALTUNG_IMPORT(cuDriverGetVersion);
  FALTUNG_IMPORT(cuEventCreate);
  FALTUNG_IMPORT(cuEventDestroy);
  FALTUNG_IMPORT(cuEventRecord);
  FALTUNG_IMPORT(cuFuncGetAttribute);
  FALTUNG_IMPORT(cuGetErrorName);
  FALTUNG_IMPORT(cuGetErrorString);
  FALTUNG_IMPORT(cuGraphDestroy);
  FALTUNG_IMPORT(cuGraphExecDestroy);
  FALTUNG_IMPORT(cuGraphInstantiateWithFlags);
  FALTUNG_IMPORT(cuGraphLaunch);
  FALTUNG_IMPORT(cuInit);
  FALTUNG_IMPORT(cuLaunchKernel);
  FALTUNG_IMPORT(cuMemAlloc);
  FALTUNG_IMPORT(cuMemFree);
  FALTUNG_IMPORT(cuMemcpyDtoDAsync);
  FALTUNG_IMPORT(cuMemcpyDtoHAsync);
  FALTUNG_IMPORT(cuMemcpyHtoDAsync);
  FALTUNG_IMPORT(cuModuleGetFunction);
  FALTUNG_IMPORT(cuModuleLoadData);
  FALTUNG_IMPORT(cuModuleUnload);
  FALTUNG_IMPORT(cuStreamBeginCapture);
  FALTUNG_IMPORT(cuStreamCreate);
  FALTUNG_IMPORT(cuStreamDestroy);
  FALTUNG_IMPORT(cuStreamEndCapture);
  FALTUNG_IMPORT(cuStreamSynchronize);
  FALTUNG_IMPORT(cuStreamWaitEvent);
};

/// Makes a context this thread's while it lives. Then the thread has again the one it had, which
/// other libraries count on.
class Current {
 public:
  explicit Current(CUcontext context) { FALTUNG_CALL(Cuda, cuCtxPushCurrent, context); }
  ~Current() {
    CUcontext popped = nullptr;
    loaded<Cuda>().cuCtxPopCurrent(&popped);
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
};

/// Runs `clean_up` in the context. Nothing can be done about a failure there, and at exit the
/// driver may have gone first.
void quietly(CUcontext context, const std::function<void()>& clean_up) noexcept;

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// The handle, which will be destroyed in its context.
template <class Handle, class Destroy>
Owned<Handle> own(CUcontext context, Handle handle, Destroy destroy) {
  return {handle, [=](Handle dying) { quietly(context, [&] { destroy(dying); }); }};
}

/// Where a device's work goes.
struct Queue {
  CUcontext context;
  CUstream stream;
};

/// A buffer's handle is its address on the device.
inline CUdeviceptr pointer(Address address) {
  return reinterpret_cast<CUdeviceptr>(address.buffer) + address.offset;
}

/// Null if the device is out of memory. The context is current.
void* allocate_buffer(Int bytes);
void free_buffer(void* buffer);

}  // namespace faltung::gpu::cuda
