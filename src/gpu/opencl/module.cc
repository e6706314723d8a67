// The entry of the OpenCL module: the devices of every platform.
#include "gpu/opencl/driver.h"

namespace faltung::gpu::opencl {
namespace {

// What the loader answers when no driver is installed.
constexpr cl_int kNoPlatform = -1001;

/// The list that a clGet...IDs function gives.
template <class Id, class Get, class... Args>
std::vector<Id> list(std::string_view call, Get function, Args... args) {
  cl_uint count = 0;
  const cl_int status = function(args..., 0, nullptr, &count);
  if (status == kNoPlatform || status == CL_DEVICE_NOT_FOUND) return {};
  check(status, call);
  std::vector<Id> ids(count);
  if (count > 0) check(function(args..., count, ids.data(), nullptr), call);
  return ids;
}

std::string describe(cl_device_id device) {
  const auto ask = [&](cl_device_info what) { return device_info<std::string>(device, what); };
  auto* platform = static_cast<cl_platform_id>(device_info<void*>(device, CL_DEVICE_PLATFORM));
  return text("{}; {}, driver {}; {}", ask(CL_DEVICE_NAME),
              info<std::string>("clGetPlatformInfo", clGetPlatformInfo, platform, CL_PLATFORM_NAME),
              ask(CL_DRIVER_VERSION), ask(CL_DEVICE_VERSION));
}

void find_devices(std::vector<Found>& found) {
  std::vector<cl_device_id> devices;
  std::string trouble =
      "no OpenCL driver with a device is installed; on Debian, pocl-opencl-icd is one for the CPU";
  for (cl_platform_id platform : list<cl_platform_id>("clGetPlatformIDs", clGetPlatformIDs)) {
    // One broken driver must not hide the others.
    try {
      std::ranges::copy(
          list<cl_device_id>("clGetDeviceIDs", clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL),
          std::back_inserter(devices));
    } catch (const DeviceError& error) {
      trouble = error.what();
    }
  }
  if (devices.empty()) throw DeviceError(trouble);
  std::ranges::stable_sort(devices, {}, is_cpu);
  for (cl_device_id device : devices) {
    const std::string description = describe(device);
    found.push_back({description, [=] { return open(device, description); }});
  }
}

}  // namespace
}  // namespace faltung::gpu::opencl

void faltung_find_devices(std::vector<faltung::gpu::Found>& devices) {
  faltung::gpu::opencl::find_devices(devices);
}
