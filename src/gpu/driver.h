// What OpenCL and CUDA each provide to the GPU layer: memory, a compiler, launches and a matrix
// product. A driver is a module that is loaded on demand, and that sees only this header.
//
// Generated kernels are C, apart from these names, which a driver's compiler defines:
//
//   i8 u8 i16 u16 i32 u32 i64 u64    integers
//   KERNEL, FUNCTION                 start a kernel and a function that kernels call
//   GLOBAL, LOCAL                    qualify a pointer to a buffer, and a work-group's array
//   GROUP_X, GROUP_Y                 the work-group's position; the third axis continues the second
//   LOCAL_X, LOCAL_Y                 the item's position in its work-group
//   LOCAL_WIDTH, LOCAL_HEIGHT        the work-group's size
//   UNROLL(n)                        before a loop, asks for n of its turns in a row
//   BARRIER                          waits for the work-group, and for its writes to LOCAL arrays
//   CLAIM(flag)                      sets a GLOBAL i32* atomically; true if it was 0
//   as_float(u32), as_int(float)     the same bits; with float64 also as_double and as_long
//   mul_hi(u32, u32)                 the upper half of a product
//   MULTIPLY_ADD(a, b, c)            a * b + c, fused where the hardware can
//   from_half(u16), to_half(float)   between float16's bits and float
//
// A compiler must keep subnormals where the hardware can, and must not contract a * b + c.
#pragma once

#include <faltung/error.h>

#include <array>
#include <functional>
#include <optional>
#include <variant>

#include "graph/device_memory.h"
#include "graph/factors.h"

namespace faltung::gpu {

/// What decides which kernels are generated.
struct Target {
  bool float64 = true;
  /// What m, n and k of a matrix product must be multiples of.
  Int m_multiple = 1, n_multiple = 1, k_multiple = 1;
  /// Whether items run side by side in warps, as on a GPU. A CPU runs a work-group as a loop.
  bool has_warps = true;
  /// Whether a matrix product takes transposed operands.
  bool transposes = true;
  /// Whether products go to the driver. Otherwise a generated kernel, which is slower, has them.
  bool has_gemm = true;
  /// The scratch memory that a convolution aims to stay within.
  Int chunk_bytes = Int{64} << 20;
};

struct Properties {
  Target target;
  /// Everything that a compiled program depends on, besides its source.
  std::string identity;
  Int memory_bytes;
  Int largest_buffer;
  Int alignment;
  bool subnormals;
  /// Whether the driver's product rounds as IEEE 754 asks, as math=strict needs.
  bool ieee_gemm = true;
  /// Whether it has them for TF32 and bfloat16. Otherwise no product rounds its factors.
  bool tensor_cores = false;
  /// Empty if `Driver::convolutions` may be called. Otherwise it completes "algorithm cudnn ...".
  std::string without_cudnn = "serves only the cuda device";
};

/// A buffer counts as two arguments: its handle, and its offset in bytes as an i64.
using Argument = std::variant<Address, std::int32_t, Int>;

/// One compiled kernel.
class Program {
 public:
  virtual ~Program() = default;
  /// The most items in one of this kernel's work-groups, and on either of their axes.
  virtual Int largest_group() const = 0;
  virtual void launch(std::span<const Argument> arguments, const std::array<Int, 3>& groups,
                      Int width, Int height) = 0;
};

/// c = a b for `batch` products of (m, k) by (k, n), in float32 or float64. All matrices are
/// row-major, and those of one operand follow each other without gaps. No size is 0.
struct Gemm {
  DType dtype;
  Int batch, m, n, k;
  bool transpose_a = false, transpose_b = false;
  /// Adds to c, which is otherwise not read.
  bool accumulates = false;
  /// To what it may round float32 operands.
  Factors factors = Factors::exact;
};

/// One pass of a 2-D or 3-D cross-correlation, for cuDNN. No size is 0.
struct ConvProblem {
  /// What every buffer is aligned to, in bytes.
  static constexpr Int kAlignment = 16;
  /// The array that is computed from the other two.
  enum class Result : std::uint8_t { y, x, w };
  /// Its axes are batch (for w, output channel), channel and then the spatial ones. The three are
  /// compact, and either all channels-first or all channels-last.
  struct Array {
    Extents shape, strides;
  };
  Result result;
  DType dtype;
  /// The number of groups is the ratio of x's channels to w's.
  Array x, w, y;
  /// The padding is the same on both sides.
  Extents stride, dilation, padding;
  /// Only for y: relu(y + residual + bias). The residual lies as y does.
  bool has_residual = false, has_bias = false, has_relu = false;
  bool allows_tf32 = false;
  /// Whether the library's general engines will do, which are slower than our own kernels.
  bool allows_slow = false;
  Int most_workspace_bytes = 0;

  bool has_epilogue() const { return has_residual || has_bias || has_relu; }
};

/// A deterministic way to solve one ConvProblem, which sums the plain terms.
class Convolution {
 public:
  /// The positions of its buffers. Those that the problem lacks are not looked at.
  enum Role : std::uint8_t { x, w, y, residual, bias, workspace, kRoles };

  virtual ~Convolution() = default;
  virtual void launch(const std::array<Address, kRoles>& buffers) = 0;

  std::string engine;
  Int workspace_bytes = 0;
  bool uses_tf32 = false;
};

/// Each call gives the next best convolution for one problem, or the reason why there is no other.
using Offers = std::function<std::variant<std::unique_ptr<Convolution>, std::string>()>;

/// Launches that can be made again, on the same buffers.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void launch() = 0;
};

/// One device, with one queue that runs its work in order. Every failure is a DeviceError. Calls
/// come from any thread but one at a time, except that `allocate` and `release` may overlap others.
class Driver {
 public:
  virtual ~Driver() = default;
  virtual const Properties& properties() const = 0;

  /// Null if the device is out of memory. `bytes` is not 0.
  virtual void* allocate(Int bytes) = 0;
  virtual void release(void* buffer) noexcept = 0;
  // The first two return when they are done. `bytes` is not 0.
  virtual void upload(const void* from, Address to, Int bytes) = 0;
  virtual void download(Address from, void* to, Int bytes) = 0;
  virtual void copy(Address from, Address to, Int bytes) = 0;

  /// What `load` takes, and the cache keeps, for a source that holds one kernel.
  virtual std::string compile(const std::string& source) = 0;
  virtual std::unique_ptr<Program> load(const std::string& binary, const std::string& kernel) = 0;
  virtual void gemm(const Gemm& product, Address a, Address b, Address c) = 0;
  /// Returns when the queue is empty.
  virtual void finish() = 0;

  virtual Offers convolutions(const ConvProblem& /*problem*/) {
    return [why = properties().without_cudnn] { return why; };
  }

  // These two are for memory that is shared with other libraries, which have queues of their own.

  /// Makes the queue wait for what their default queue holds now.
  virtual void follow_others() {}
  /// Returns when all their queues are empty, and this one.
  virtual void finish_others() { finish(); }

  virtual bool records() const { return false; }
  /// Keeps what `launches` would queue, and runs none of it. They have all run before, so they
  /// neither build nor allocate.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& /*launches*/) {
    return nullptr;
  }
};

/// A device that a module has found.
struct Found {
  std::string description;
  std::function<std::unique_ptr<Driver>()> open;
};

}  // namespace faltung::gpu

/// The entry of a module. It adds at least one device, the best first, or throws a DeviceError that
/// says what is missing.
extern "C" FALTUNG_API void faltung_find_devices(std::vector<faltung::gpu::Found>& devices);
