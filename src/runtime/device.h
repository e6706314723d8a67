// What a device must provide to run plans.
#pragma once

#include <faltung/conv.h>
#include <faltung/function.h>

#include <functional>
#include <optional>

#include "graph/device_memory.h"
#include "graph/factors.h"
#include "graph/node.h"

namespace faltung {

/// The memory of one run of a kernel. No two elements share an address, except in a concatenation
/// and where the kernel `overwrites` an operand.
struct Launch {
  std::span<const Address> in;
  Address out;
  Address scratch;
  /// If given, where each result of a region goes, instead of all in `out`.
  std::span<const Address> parts{};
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

/// The elements of a flat array from `first` to before `end`.
struct Run {
  Int first = 0, end = 0;
};

/// How one thread computes a run of a kernel's result, with the same bits as the whole kernel.
struct RowKernel {
  /// Whether the result lies in the order of its runs, and for which operands that holds.
  bool writes_in_order = true;
  std::vector<bool> reads_in_order;
  /// The shortest run that it can compute and that holds this one.
  std::function<Run(Run)> cover;
  /// What such a run reads of those operands.
  std::function<Run(Run)> reads;
  std::function<void(const Launch&, Run)> run;
  Int scratch_bytes = 0;
};

struct Kernel {
  std::function<void(const Launch&)> run;
  /// None where there is no choice.
  std::optional<Algorithm> algorithm{};
  /// Only for people to read.
  std::string detail{};
  Int scratch_bytes = 0;
  std::optional<Packing> packing{};
  std::optional<RowKernel> row_kernel{};
  /// The operands whose memory the result may take over.
  std::vector<std::size_t> overwrites{};
  /// For a depth-first chain, each link's share of the time that its runs have taken so far.
  std::function<std::vector<double>()> shares{};
  /// Whether a device with memory of its own leaves this work to the CPU.
  bool on_host = false;
  Factors factors = Factors::exact;
  /// What `run` itself holds, if that grows with the operands.
  Int table_bytes = 0;
};

/// Where a node's operands and result lie.
struct Placement {
  /// For each operand, whether its packing would be kept between calls.
  std::vector<bool> fixed;
  /// For each operand and for the result, the elements from one row to the next if it lies inside a
  /// concatenation along the last axis, and otherwise 0.
  std::vector<Int> pitches;
  Int pitch = 0;
  /// For each operand, whether it is a part of this concatenation that lies in its place already.
  std::vector<bool> in_place{};

  Int pitch_of(std::size_t operand) const {
    return operand < pitches.size() ? pitches[operand] : 0;
  }
};

/// A kernel with a RowKernel, in a chain where nothing but the next kernel reads each result.
struct Link {
  const Kernel* kernel;
  const Node* node;
  const Placement* placement;
  /// The operand that is the previous link's result.
  std::size_t operand;
};

/// What a device remembers of one plan's calls, so as to repeat them in one launch.
class Replay {
 public:
  virtual ~Replay() = default;
  /// As Device::execute, for `launches` that do the same whenever the `buffers` are the same.
  virtual void execute(std::vector<Address> buffers, const std::function<void()>& launches) = 0;
};

/// A device, opened for one function's thread count and math mode.
class Device {
 public:
  virtual ~Device() = default;
  virtual std::string name() const = 0;
  virtual int threads() const = 0;
  virtual const DeviceMemory& memory() const { return DeviceMemory::host(); }
  /// Whether it computes with subnormal numbers even where the math mode lets it flush them.
  virtual bool keeps_subnormals() const { return false; }

  /// Whether it runs this composite as it is. Every primitive must have a kernel.
  virtual bool has_kernel(const Node& node) const = 0;
  /// Whether it compiles each region to a kernel of its own, JointRegion too. Computing a value
  /// again then costs less than a launch or a pass over memory.
  virtual bool compiles_regions() const { return false; }
  /// Whether its kernel for the node can write the result with a pitch, and can read this operand
  /// with one.
  virtual bool writes_pitched(const Node& /*node*/) const { return false; }
  virtual bool reads_pitched(const Node& /*node*/, std::size_t /*operand*/) const { return false; }
  /// The kernel for a node of an optimised graph, whose result is not empty. That of a
  /// concatenation must skip the operands that are in their place already.
  virtual Kernel lower(const Node& node, const Placement& placement) const = 0;

  /// One kernel that runs the links in turn on bands that stay in the cache, if that is faster. Its
  /// operands are those of all the links, and the results between them are never in memory.
  virtual std::optional<Kernel> fuse_depth_first(std::span<const Link> /*links*/) const {
    return {};
  }

  virtual Tensor allocate(DType dtype, const Extents& shape) const {
    return memory().allocate(dtype, shape);
  }
  /// Calls `launches`, which runs kernels, and returns when they have finished.
  virtual void execute(const std::function<void()>& launches) const = 0;
  /// Inside `execute`, returns when the kernels launched so far have finished.
  virtual void wait() const {}
  /// Null if it has no faster way to repeat a plan.
  virtual std::unique_ptr<Replay> replay() const { return nullptr; }
};
using DevicePtr = std::shared_ptr<const Device>;

/// The device that the options name, or null for "reference", which runs graphs rather than
/// kernels. A DeviceError if there is no such device, or if it computes wrongly.
DevicePtr open_device(const FunctionOptions& options);

}  // namespace faltung
