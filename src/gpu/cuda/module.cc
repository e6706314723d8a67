// The entry of the CUDA module. Devices keep CUDA's numbers, which DLPack and PyTorch use too.
#include <cstdlib>

#include "gpu/cuda/blas.h"
#include "gpu/cuda/compiler.h"
#include "gpu/cuda/cudnn.h"
#include "gpu/cuda/driver.h"

namespace faltung::gpu::cuda {
namespace {

int count_devices() {
  const Cuda& cuda = loaded<Cuda>();
  int count = 0;
  if (const CUresult status = cuda.cuInit(0); status != CUDA_ERROR_NO_DEVICE) {
    cuda.check(status, "cuInit");
    FALTUNG_CALL(Cuda, cuDeviceGetCount, &count);
  }
  if (count == 0)
    fail<DeviceError>("NVIDIA's driver finds no GPU, or CUDA_VISIBLE_DEVICES hides them all");
  return count;
}

std::string driver_version() {
  int version = 0;
  FALTUNG_CALL(Cuda, cuDriverGetVersion, &version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail<DeviceError>("NVIDIA's driver is for CUDA {}, but Faltung was built for CUDA {}",
                      version / 1000, CUDA_VERSION / 1000);
  }
  return text("driver for CUDA {}.{}", version / 1000, version % 1000 / 10);
}

bool wants_cudnn() {
  const char* given = std::getenv("FALTUNG_CUDNN");
  const std::string_view setting = given != nullptr ? given : "";
  if (!setting.empty() && setting != "0" && setting != "1")
    fail<DeviceError>("FALTUNG_CUDNN is \"{}\", but must be 0 or 1", setting);
  return setting != "0";
}

Hardware describe(int ordinal, const std::string& software, const std::string& without_cudnn) {
  CUdevice device = 0;
  FALTUNG_CALL(Cuda, cuDeviceGet, &device, ordinal);
  std::array<char, 256> name{};
  FALTUNG_CALL(Cuda, cuDeviceGetName, name.data(), name.size() - 1, device);
  const auto ask = [&](CUdevice_attribute what) {
    int value = 0;
    FALTUNG_CALL(Cuda, cuDeviceGetAttribute, &value, what, device);
    return value;
  };
  const int architecture = 10 * ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return {device, architecture,
          text("{}, sm_{}; {}", std::string_view(name.data()), architecture, software),
          without_cudnn};
}

void find_devices(std::vector<Found>& found) {
  // The driver comes first, so that a machine without one never loads the large libraries.
  loaded<Cuda>();
  const std::string nvrtc = nvrtc_version();
  const std::string cublas = Blas::version();
  std::string without_cudnn = wants_cudnn() ? "" : "FALTUNG_CUDNN is 0";
  std::string cudnn;
  try {
    if (without_cudnn.empty()) cudnn = cudnn_version();
  } catch (const DeviceError& error) {
    without_cudnn = error.what();
  }
  const int count = count_devices();
  const std::string software = text("{}, {}, {}, {}", driver_version(), nvrtc, cublas,
                                    cudnn.empty() ? "without cuDNN: " + without_cudnn : cudnn);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const Hardware hardware = describe(ordinal, software, without_cudnn);
    found.push_back({hardware.description, [=] { return open(hardware); }});
  }
}

}  // namespace
}  // namespace faltung::gpu::cuda

void faltung_find_devices(std::vector<faltung::gpu::Found>& devices) {
  faltung::gpu::cuda::find_devices(devices);
}
