// Preloaded, this makes any OpenCL driver behave as other vendors' do. FALTUNG_TEST_QUIRK says how.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

bool has_quirk(std::string_view name) {
  const char* chosen = std::getenv("FALTUNG_TEST_QUIRK");
  return chosen != nullptr && chosen == name;
}

template <class Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name));
}
#define REAL(name) real(name, #name)

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t bytes, void* host,
                      cl_int* status) {
  if (bytes > 1000000 && (has_quirk("out of resources") || has_quirk("out of host memory"))) {
    *status = has_quirk("out of resources") ? CL_OUT_OF_RESOURCES : CL_OUT_OF_HOST_MEMORY;
    return nullptr;
  }
  return REAL(clCreateBuffer)(context, flags, bytes, host, status);
}

cl_int clGetProgramInfo(cl_program program, cl_program_info what, size_t size, void* value,
                        size_t* used) {
  if (has_quirk("no binaries") && what == CL_PROGRAM_BINARY_SIZES) {
    std::memset(value, 0, size);
    return CL_SUCCESS;
  }
  if (has_quirk("no binaries") && what == CL_PROGRAM_BINARIES) return CL_SUCCESS;
  return REAL(clGetProgramInfo)(program, what, size, value, used);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t size, void* value,
                       size_t* used) {
  const cl_int status = REAL(clGetDeviceInfo)(device, what, size, value, used);
  if (value == nullptr) return status;
  if (has_quirk("no fma") && what == CL_DEVICE_SINGLE_FP_CONFIG)
    *static_cast<cl_device_fp_config*>(value) &= ~CL_FP_FMA;
  if (has_quirk("amd gpu") && what == CL_DEVICE_VENDOR_ID) *static_cast<cl_uint*>(value) = 0x1002;
  if (has_quirk("amd gpu") && what == CL_DEVICE_TYPE)
    *static_cast<cl_device_type*>(value) = CL_DEVICE_TYPE_GPU;
  return status;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
