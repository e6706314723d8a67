#include "gpu/cuda/compiler.h"

#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <memory>

#include "gpu/cuda/library.h"

namespace faltung::gpu::cuda {
namespace {

// The names that gpu/driver.h lists. NVRTC knows C's mathematics without any header.
constexpr const char* kDialect = R"cuda(
typedef signed char i8; typedef unsigned char u8; typedef short i16; typedef unsigned short u16;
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
#define PRAGMA(words) _Pragma(#words)
#define UNROLL(n) PRAGMA(unroll n)
#define BARRIER __syncthreads()
#define MULTIPLY_ADD fma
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
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
    architectures.resize(count);
    check(nvrtcGetSupportedArchs(architectures.data()), "nvrtcGetSupportedArchs");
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
  FALTUNG_IMPORT(nvrtcGetNumSupportedArchs);
  FALTUNG_IMPORT(nvrtcGetPTX);
  FALTUNG_IMPORT(nvrtcGetPTXSize);
  FALTUNG_IMPORT(nvrtcGetProgramLog);
  FALTUNG_IMPORT(nvrtcGetProgramLogSize);
  FALTUNG_IMPORT(nvrtcGetSupportedArchs);
  FALTUNG_IMPORT(nvrtcVersion);

  std::string version;
  /// In ascending order.
  std::vector<int> architectures;
};

/// The log, the cubin or the PTX of a program, each of which has a function for its size.
std::string output_of(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                      nvrtcResult (*get)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  loaded<Nvrtc>().check(get_size(program, &size), "asking NVRTC for a size");
  std::string output(size, 0);
  loaded<Nvrtc>().check(get(program, output.data()), "asking NVRTC for its output");
  return output;
}

/// The newest architecture that NVRTC knows and whose code runs on this one.
int known_architecture(int architecture) {
  const std::vector<int>& known = loaded<Nvrtc>().architectures;
  const auto newer = std::ranges::upper_bound(known, architecture);
  if (newer == known.begin()) {
    fail<DeviceError>("this GPU is sm_{}, but {} compiles only for sm_{} and later", architecture,
                      nvrtc_version(), known.front());
  }
  return newer[-1];
}

}  // namespace

std::string nvrtc_version() { return "NVRTC " + loaded<Nvrtc>().version; }

std::string compiler_settings() { return join(kOptions, " ") + kDialect; }

std::string compile_kernel(const std::string& source, int architecture) {
  const Nvrtc& nvrtc = loaded<Nvrtc>();
  const std::string whole = kDialect + source;
  nvrtcProgram program = nullptr;
  FALTUNG_CALL(Nvrtc, nvrtcCreateProgram, &program, whole.c_str(), "kernel.cu", 0, nullptr,
               nullptr);
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.nvrtcDestroyProgram)> owner(
      &program, nvrtc.nvrtcDestroyProgram);

  const int known = known_architecture(architecture);
  const bool is_native = known == architecture;
  const std::string target = text("--gpu-architecture={}_{}", is_native ? "sm" : "compute", known);
  std::vector<const char*> options(kOptions.begin(), kOptions.end());
  options.push_back(target.c_str());
  const nvrtcResult status =
      nvrtc.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) {
    const std::string log =
        output_of(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
    fail<DeviceError>("nvrtcCompileProgram failed with {} for sm_{}:\n{}",
                      nvrtc.nvrtcGetErrorString(status), architecture,
                      log.substr(0, log.find('\0')));
  }
  return is_native ? output_of(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
                   : output_of(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX);
}

}  // namespace faltung::gpu::cuda
