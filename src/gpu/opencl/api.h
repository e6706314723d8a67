// OpenCL 1.2 with checked calls and owned handles.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>

#include "graph/check.h"

namespace faltung::gpu::opencl {

/// A DeviceError that names the call and its status, unless that is a success.
void check(cl_int status, std::string_view call);

template <auto release>
struct Releaser {
  // Nothing can be done about a failure here.
  void operator()(auto* handle) const { release(handle); }
};
template <class Handle, auto release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<release>>;
using Buffer = Owned<cl_mem, clReleaseMemObject>;

/// Calls a function that returns a handle, and whose last argument receives its status.
template <class Create, class... Args>
auto create(std::string_view call, Create function, Args... args) {
  cl_int status = CL_SUCCESS;
  auto* handle = function(args..., &status);
  check(status, call);
  return handle;
}

/// The answer of a clGet...Info function, which is given `args` and then the place for it.
template <class T, class Get, class... Args>
T info(std::string_view call, Get function, Args... args) {
  T value{};
  if constexpr (std::is_scalar_v<T>) {
    check(function(args..., sizeof value, static_cast<void*>(&value), nullptr), call);
  } else {
    std::size_t bytes = 0;
    check(function(args..., 0, nullptr, &bytes), call);
    value.resize(bytes / sizeof value[0]);
    check(function(args..., bytes, value.data(), nullptr), call);
    if constexpr (std::is_same_v<T, std::string>)
      value.erase(value.find_last_not_of(std::string_view(" \n\0", 3)) + 1);
  }
  return value;
}

template <class T>
T device_info(cl_device_id device, cl_device_info what) {
  return info<T>("clGetDeviceInfo", clGetDeviceInfo, device, what);
}

/// A simulator that claims every type counts as a GPU.
inline bool is_cpu(cl_device_id device) {
  const auto type = device_info<cl_device_type>(device, CL_DEVICE_TYPE);
  return (type & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_CPU;
}

}  // namespace faltung::gpu::opencl
