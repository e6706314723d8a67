// What a device must provide to run plans.
#pragma once

#include <faltung/function.h>

#include <functional>
#include <optional>

#include "graph/node.h"

namespace faltung {

/// A place in a device's memory. A GPU's buffers are handles, so the offset stays apart.
struct Address {
  void* buffer = nullptr;
  Int offset = 0;

  static Address of(const Tensor& tensor) { return {const_cast<void*>(tensor.data())}; }
  Address operator+(Int bytes) const { return {buffer, offset + bytes}; }
  /// For devices that use the host's memory.
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(buffer) + offset);
  }
};

/// The memory of one run of a kernel. None of it overlaps the output or the scratch.
struct Launch {
  std::span<const Address> in;
  Address out;
  Address scratch;
};

/// A form of one operand that a kernel reads instead of the operand, such as Winograd weights.
/// The runtime makes it once if the operand is fixed, and otherwise at each call.
struct Packing {
  std::size_t operand;
  /// Equal formats give equal bytes from equal operands, so plans can share the result.
  std::string format;
  Int bytes;
  std::function<void(Address from, Address to)> run;
};

struct Kernel {
  std::function<void(const Launch&)> run;
  std::string algorithm{};
  std::string detail{};
  Int scratch_bytes = 0;
  std::optional<Packing> packing{};
};

/// A device, opened for one function's thread count and math mode.
class Device {
 public:
  virtual ~Device() = default;
  virtual std::string name() const = 0;
  virtual int threads() const = 0;

  /// Whether it runs this composite as it is. Every primitive must have a kernel.
  virtual bool has_kernel(const Node& node) const = 0;
  /// The kernel for a node of an optimised graph, whose result is not empty. `fixed` says for each
  /// operand whether its packing would be kept between calls.
  virtual Kernel lower(const Node& node, const std::vector<bool>& fixed) const = 0;

  virtual Tensor allocate(DType dtype, const Extents& shape) const = 0;
  /// Calls `launches`, which runs kernels, and returns when they have finished.
  virtual void execute(const std::function<void()>& launches) const = 0;
};
using DevicePtr = std::shared_ptr<const Device>;

/// The device that the options name, or null for "reference", which runs graphs rather than
/// kernels. A DeviceError if there is no such device.
DevicePtr open_device(const FunctionOptions& options);

}  // namespace faltung
