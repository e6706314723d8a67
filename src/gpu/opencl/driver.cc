#include "gpu/opencl/driver.h"

#include "gpu/opencl/blas.h"

namespace faltung::gpu::opencl {
namespace {

constexpr std::string_view kDialect = R"(#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef uchar u8; typedef short i16; typedef ushort u16;
typedef int i32; typedef uint u32; typedef long i64; typedef ulong u64;
#define KERNEL __kernel
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define GROUP_X get_group_id(0)
#define GROUP_Y (get_group_id(2) * get_num_groups(1) + get_group_id(1))
#define LOCAL_X ((int)get_local_id(0))
#define LOCAL_Y ((int)get_local_id(1))
#define LOCAL_WIDTH ((int)get_local_size(0))
#define LOCAL_HEIGHT ((int)get_local_size(1))
#define PRAGMA(words) _Pragma(#words)
#define UNROLL(n) PRAGMA(unroll n)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define CLAIM(flag) (atomic_xchg(flag, 1) == 0)
FUNCTION float from_half(u16 bits) { return vload_half(0, (const half*)&bits); }
FUNCTION u16 to_half(float a) { u16 bits; vstore_half_rte(a, 0, (half*)&bits); return bits; }
)";
constexpr std::string_view kFloat64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
// Without the hardware for it, fma() is a long sequence of integer operations.
constexpr std::string_view kFused = "#define MULTIPLY_ADD fma\n";
constexpr std::string_view kUnfused = "#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))\n";
// A driver need not give a program's binary. The source then stands in for it, after this line.
constexpr std::string_view kSourceMark = "// no binary\n";

// On a CPU, a chunk of a convolution should stay in the last cache from one kernel to the next.
constexpr Int kCpuChunkBytes = 8 << 20;

using OwnedProgram = Owned<cl_program, clReleaseProgram>;

cl_mem handle(Address address) { return static_cast<cl_mem>(address.buffer); }

class ClProgram final : public Program {
 public:
  ClProgram(cl_device_id device, cl_command_queue queue, cl_program program,
            const std::string& name)
      : queue_(queue), kernel_(create("clCreateKernel", clCreateKernel, program, name.c_str())) {
    const auto sides = device_info<std::vector<std::size_t>>(device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    const auto own = info<std::size_t>("clGetKernelWorkGroupInfo", clGetKernelWorkGroupInfo,
                                       kernel_.get(), device, CL_KERNEL_WORK_GROUP_SIZE);
    largest_group_ = static_cast<Int>(std::min({own, sides[0], sides[1]}));
  }

  Int largest_group() const override { return largest_group_; }

  void launch(std::span<const Argument> arguments, const std::array<Int, 3>& groups, Int width,
              Int height) override {
    cl_uint position = 0;
    const auto set = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, Address>) {
        check(clSetKernelArg(kernel_.get(), position++, sizeof value.buffer,
                             static_cast<const void*>(&value.buffer)),
              "clSetKernelArg");
        check(clSetKernelArg(kernel_.get(), position++, sizeof value.offset, &value.offset),
              "clSetKernelArg");
      } else {
        check(clSetKernelArg(kernel_.get(), position++, sizeof value, &value), "clSetKernelArg");
      }
    };
    for (const Argument& argument : arguments) std::visit(set, argument);
    const std::array local = {std::size_t(width), std::size_t(height), std::size_t{1}};
    const std::array global = {groups[0] * local[0], groups[1] * local[1], groups[2] * local[2]};
    check(clEnqueueNDRangeKernel(queue_, kernel_.get(), 3, nullptr, global.data(), local.data(), 0,
                                 nullptr, nullptr),
          "clEnqueueNDRangeKernel");
  }

 private:
  cl_command_queue queue_;
  Owned<cl_kernel, clReleaseKernel> kernel_;
  Int largest_group_;
};

class ClDriver final : public Driver {
 public:
  ClDriver(cl_device_id device, const std::string& description) : device_(device) {
    if (ask<std::string>(CL_DEVICE_PROFILE) != "FULL_PROFILE" &&
        ask<std::string>(CL_DEVICE_EXTENSIONS).find("cles_khr_int64") == std::string::npos) {
      fail<DeviceError>("this device has no 64-bit integers, which every kernel needs");
    }
    const std::array<cl_context_properties, 3> platform = {
        CL_CONTEXT_PLATFORM,
        reinterpret_cast<cl_context_properties>(ask<void*>(CL_DEVICE_PLATFORM)), 0};
    context_.reset(
        create("clCreateContext", clCreateContext, platform.data(), 1, &device, nullptr, nullptr));
    queue_.reset(create("clCreateCommandQueue", clCreateCommandQueue, context_.get(), device, 0));

    Target target;
    target.float64 =
        ask<std::string>(CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos;
    const auto largest = static_cast<Int>(ask<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE));
    target.has_warps = !is_cpu(device);
    if (is_cpu(device)) target.chunk_bytes = kCpuChunkBytes;
    target.chunk_bytes = std::min(target.chunk_bytes, largest / 8);
    blas_.emplace(device, context_.get(), queue_.get(), target);

    const auto floats = ask<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG);
    dialect_ = text("{}{}{}", kDialect, target.float64 ? kFloat64 : "",
                    (floats & CL_FP_FMA) != 0 ? kFused : kUnfused);
    options_ = "-cl-std=CL1.2 -w";
    if ((floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    properties_ = {
        .target = target,
        .identity = text("{}\n{}\n{}\n{}", description, Blas::version(), options_, dialect_),
        .memory_bytes = static_cast<Int>(ask<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE)),
        .largest_buffer = largest,
        .alignment = blas_->alignment(),
        .subnormals = (floats & CL_FP_DENORM) != 0,
        .ieee_gemm = !Blas::uses_mad(device)};
  }

  const Properties& properties() const override { return properties_; }

  void* allocate(Int bytes) override {
    cl_int status = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status);
    // Intel's driver reports a full device with either of the last two.
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
        status == CL_OUT_OF_HOST_MEMORY)
      return nullptr;
    check(status, "clCreateBuffer");
    return buffer;
  }
  void release(void* buffer) noexcept override { clReleaseMemObject(static_cast<cl_mem>(buffer)); }

  void upload(const void* from, Address to, Int bytes) override {
    check(clEnqueueWriteBuffer(queue_.get(), handle(to), CL_TRUE, to.offset, bytes, from, 0,
                               nullptr, nullptr),
          "clEnqueueWriteBuffer");
  }
  void download(Address from, void* to, Int bytes) override {
    check(clEnqueueReadBuffer(queue_.get(), handle(from), CL_TRUE, from.offset, bytes, to, 0,
                              nullptr, nullptr),
          "clEnqueueReadBuffer");
  }
  void copy(Address from, Address to, Int bytes) override {
    check(clEnqueueCopyBuffer(queue_.get(), handle(from), handle(to), from.offset, to.offset, bytes,
                              0, nullptr, nullptr),
          "clEnqueueCopyBuffer");
  }

  std::string compile(const std::string& source) override {
    const OwnedProgram program = from_source(source);
    build(program.get());
    std::string binary(info<std::size_t>("clGetProgramInfo", clGetProgramInfo, program.get(),
                                         CL_PROGRAM_BINARY_SIZES),
                       0);
    if (binary.empty()) return text("{}{}", kSourceMark, source);
    std::array places = {binary.data()};
    check(clGetProgramInfo(program.get(), CL_PROGRAM_BINARIES, sizeof places, &places, nullptr),
          "clGetProgramInfo");
    return binary;
  }

  std::unique_ptr<Program> load(const std::string& binary, const std::string& kernel) override {
    const OwnedProgram program =
        binary.starts_with(kSourceMark) ? from_source(binary) : from_binary(binary);
    build(program.get());
    return std::make_unique<ClProgram>(device_, queue_.get(), program.get(), kernel);
  }

  void gemm(const Gemm& product, Address a, Address b, Address c) override {
    blas_->multiply(product, a, b, c);
  }

  void finish() override { check(clFinish(queue_.get()), "clFinish"); }

 private:
  template <class T>
  T ask(cl_device_info what) const {
    return device_info<T>(device_, what);
  }

  OwnedProgram from_source(const std::string& source) const {
    std::array parts = {dialect_.c_str(), source.c_str()};
    return OwnedProgram(create("clCreateProgramWithSource", clCreateProgramWithSource,
                               context_.get(), parts.size(), parts.data(), nullptr));
  }

  OwnedProgram from_binary(const std::string& binary) const {
    const std::size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    return OwnedProgram(create("clCreateProgramWithBinary", clCreateProgramWithBinary,
                               context_.get(), 1, &device_, &size, &bytes, nullptr));
  }

  void build(cl_program program) const {
    const cl_int status = clBuildProgram(program, 1, &device_, options_.c_str(), nullptr, nullptr);
    if (status != CL_BUILD_PROGRAM_FAILURE) return check(status, "clBuildProgram");
    fail<DeviceError>("the OpenCL driver could not build a kernel:\n{}",
                      info<std::string>("clGetProgramBuildInfo", clGetProgramBuildInfo, program,
                                        device_, CL_PROGRAM_BUILD_LOG));
  }

  cl_device_id device_;
  Owned<cl_context, clReleaseContext> context_;
  Owned<cl_command_queue, clReleaseCommandQueue> queue_;
  std::optional<Blas> blas_;
  std::string dialect_, options_;
  Properties properties_;
};

}  // namespace

std::unique_ptr<Driver> open(cl_device_id device, const std::string& description) {
  return std::make_unique<ClDriver>(device, description);
}

}  // namespace faltung::gpu::opencl
