#include "gpu/cuda/compiler.h"

#include <cuda.h>
#include <nvrtc.h>

#include <array>
#include <memory>

#include "gpu/cuda/library.h"

namespace faltung::gpu::cuda {
namespace {

// The names that gpu/driver.h lists. NVRTC knows C's mathematics without any header.
constexpr const char* kDialect = R"cuda(
typedef signed char i8; typedef unsigned char u8; typedef unsigned short u16;
typedef int i32; typedef unsigned u32; typedef long long i64; typedef unsigned long long u64;
#define KERNEL extern "C" __global__
#define FUNCTION static __device__ inline
#define GLOBAL
#define LOCAL __shared__
#define GROUP_X blockIdx.x
#define GROUP_Y (blockIdx.z * gridDim.y + blockIdx.y)
#define LOCAL_X ((int)threadIdx.x)
#define LOCAL_Y ((int)threadIdx.y)
#define LOCAL_WIDTH ((int)blockDim.x)
#define LOCAL_HEIGHT ((int)blockDim.y)
#define BARRIER __syncthreads()
#define CLAIM(flag) (atomicExch(flag, 1) == 0)
FUNCTION float as_float(u32 bits) { return __uint_as_float(bits); }
FUNCTION i32 as_int(float a) { return __float_as_int(a); }
FUNCTION double as_double(i64 bits) { return __longlong_as_double(bits); }
FUNCTION i64 as_long(double a) { return __double_as_longlong(a); }
FUNCTION u32 mul_hi(u32 a, u32 b) { return __umulhi(a, b); }
FUNCTION float from_half(u16 h) { float a; asm("cvt.f32.f16 %0, %1;" : "=f"(a) : "h"(h)); return a; }
FUNCTION u16 to_half(float a) { u16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(a)); return h; }
#line 1
)cuda";

// By default NVRTC keeps subnormals, and rounds divisions and square roots correctly.
constexpr std::array kOptions = {"--fmad=false", "--disable-warnings"};

struct Nvrtc : Library {
  Nvrtc() : Library("NVRTC", text("libnvrtc.so.{}", CUDA_VERSION / 1000)) {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor), "nvrtcVersion");
    version = text("{}.{}", major, minor);
    // NVRTC does not look in its own folder, and the loader does not know pip's.
    open_part("libnvrtc-builtins.so." + version);
  }

  void check(nvrtcResult status, std::string_view call) const {
    if (status != NVRTC_SUCCESS)
      fail<DeviceError>("{} failed with {}", call, nvrtcGetErrorString(status));
  }

  FALTUNG_IMPORT(nvrtcCompileProgram);
  FALTUNG_IMPORT(nvrtcCreateProgram);
  FALTUNG_IMPORT(nvrtcDestroyProgram);
  FALTUNG_IMPORT(nvrtcGetCUBIN);
  FALTUNG_IMPORT(nvrtcGetCUBINSize);
  FALTUNG_IMPORT(nvrtcGetErrorString);
  FALTUNG_IMPORT(nvrtcGetProgramLog);
  FALTUNG_IMPORT(nvrtcGetProgramLogSize);
  FALTUNG_IMPORT(nvrtcVersion);

  std::string version;
};

std::string log_of(nvrtcProgram program) {
  std::size_t size = 0;
  FALTUNG_CALL(Nvrtc, nvrtcGetProgramLogSize, program, &size);
  std::string log(size, 0);
  FALTUNG_CALL(Nvrtc, nvrtcGetProgramLog, program, log.data());
  return log.substr(0, log.find('\0'));
}

}  // namespace

std::string nvrtc_version() { return "NVRTC " + loaded<Nvrtc>().version; }

std::string compiler_settings() { return join(kOptions, " ") + kDialect; }

std::string compile_cubin(const std::string& source, int architecture) {
  const Nvrtc& nvrtc = loaded<Nvrtc>();
  const std::string whole = kDialect + source;
  nvrtcProgram program = nullptr;
  FALTUNG_CALL(Nvrtc, nvrtcCreateProgram, &program, whole.c_str(), "kernel.cu", 0, nullptr,
               nullptr);
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.nvrtcDestroyProgram)> owner(
      &program, nvrtc.nvrtcDestroyProgram);

  const std::string target = text("--gpu-architecture=sm_{}", architecture);
  std::vector<const char*> options(kOptions.begin(), kOptions.end());
  options.push_back(target.c_str());
  const nvrtcResult status =
      nvrtc.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) {
    fail<DeviceError>("nvrtcCompileProgram failed with {} for sm_{}:\n{}",
                      nvrtc.nvrtcGetErrorString(status), architecture, log_of(program));
  }
  std::size_t size = 0;
  FALTUNG_CALL(Nvrtc, nvrtcGetCUBINSize, program, &size);
  std::string cubin(size, 0);
  FALTUNG_CALL(Nvrtc, nvrtcGetCUBIN, program, cubin.data());
  return cubin;
}

}  // namespace faltung::gpu::cuda
