// What OpenCL and CUDA each provide to the GPU layer: memory, a compiler, launches and a matrix
// product. A driver is a module that is loaded on demand, and that sees only this header.
//
// Generated kernels are C, apart from these names, which a driver's compiler defines:
//
//   i8 u8 u16 i32 u32 i64 u64        integers
//   KERNEL, FUNCTION                 start a kernel and a function that kernels call
//   GLOBAL, LOCAL                    qualify a pointer to a buffer, and a work-group's array
//   GROUP_X, GROUP_Y                 the work-group's position; the third axis continues the second
//   LOCAL_X, LOCAL_Y                 the item's position in its work-group
//   LOCAL_WIDTH, LOCAL_HEIGHT        the work-group's size
//   BARRIER                          waits for the work-group, and for its writes to LOCAL arrays
//   CLAIM(flag)                      sets a GLOBAL i32* atomically; true if it was 0
//   as_float(u32), as_int(float)     the same bits; with float64 also as_double and as_long
//   mul_hi(u32, u32)                 the upper half of a product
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

namespace faltung::gpu {

/// What decides which kernels are generated.
struct Target {
  bool float64 = true;
  /// What m, n and k of a matrix product must be multiples of.
  Int m_multiple = 1, n_multiple = 1, k_multiple = 1;
  /// Whether a matrix product takes transposed operands.
  bool transposes = true;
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
  bool allows_tf32 = false;
};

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

  /// The binary of a source that holds one kernel.
  virtual std::string compile(const std::string& source) = 0;
  virtual std::unique_ptr<Program> load(const std::string& binary, const std::string& kernel) = 0;
  virtual void gemm(const Gemm& product, Address a, Address b, Address c) = 0;
  /// Returns when the queue is empty.
  virtual void finish() = 0;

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
