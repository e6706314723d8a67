#include "selftest/guarded.h"

#include "runtime/verify/checks.h"

namespace faltung {
namespace {

// A page, which keeps every alignment.
constexpr Int kZone = 4096;

/// The memory of an operand or a result: rows of `row_bytes`, which start `pitch` bytes apart.
struct Extent {
  Int row_bytes;
  DType dtype;
  Int rows = 1, pitch = 0;

  /// For a pitch as in Placement.
  static Extent of(const Type& type, Int pitch) {
    const Int bytes = checked_bytes(type.dtype, to_extents(type.shape));
    if (pitch == 0 || bytes == 0) return {bytes, type.dtype};
    const Int row_bytes = type.shape.back().value() * item_size(type.dtype);
    return {row_bytes, type.dtype, bytes / row_bytes, pitch * item_size(type.dtype)};
  }
  Int span() const { return (rows - 1) * pitch + row_bytes; }
};

/// A copy of some memory between two zones, and with a zone between its rows if they have gaps.
class Guarded {
 public:
  Guarded(const DeviceMemory& memory, Address original, Extent extent)
      : memory_(memory),
        extent_(extent),
        buffer_(memory.allocate(DType::uint8, {extent.span() + 2 * kZone})) {
    poison(memory, Address::of(buffer_), buffer_.size(), extent.dtype);
    copy_rows(original, address());
    before_ = contents();
  }

  Address address() const { return Address::of(buffer_) + kZone; }

  void copy_rows(Address from, Address to) const {
    for (Int i = 0; i < extent_.rows && extent_.row_bytes > 0; ++i) {
      memory_.copy(from + i * extent_.pitch, to + i * extent_.pitch, extent_.row_bytes);
    }
  }

  void check(std::string_view what, bool may_change) const {
    const std::string after = contents();
    const auto same = [&](Int first, Int count) {
      return after.compare(first, count, before_, first, count) == 0;
    };
    if (!same(0, kZone)) fail("the kernel wrote before the start of {}", what);
    if (!same(kZone + extent_.span(), kZone)) fail("the kernel wrote beyond the end of {}", what);
    if (!may_change && !same(kZone, extent_.span())) fail("the kernel wrote to {}", what);
    const Int gap = extent_.pitch - extent_.row_bytes;
    for (Int i = 1; i < extent_.rows; ++i) {
      if (!same(kZone + i * extent_.pitch - gap, gap))
        fail("the kernel wrote between the rows of {}", what);
    }
  }

 private:
  std::string contents() const {
    std::string bytes(buffer_.size(), 0);
    memory_.download(Address::of(buffer_), bytes.data(), buffer_.size());
    return bytes;
  }

  const DeviceMemory& memory_;
  Extent extent_;
  Tensor buffer_;
  std::string before_;
};

/// What a kernel reads, which for a packed operand is its packing.
std::vector<Extent> operands_of(const Node& node, const Placement& placement,
                                const Kernel& kernel) {
  std::vector<Extent> operands;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    operands.push_back(Extent::of(type_of(node.inputs[i]), placement.pitches[i]));
  }
  if (const auto& packing = kernel.packing) operands[packing->operand].row_bytes = packing->bytes;
  return operands;
}

using Launcher = std::function<void(const Launch&)>;

Launcher guard(const DeviceMemory& memory, const Launcher& run, const std::vector<Extent>& operands,
               Extent result, Int scratch_bytes) {
  return [=, &memory](const Launch& launch) {
    std::vector<Guarded> in;
    std::vector<Address> addresses;
    for (std::size_t i = 0; i < operands.size(); ++i)
      addresses.push_back(in.emplace_back(memory, launch.in[i], operands[i]).address());
    const Guarded out(memory, launch.out, result);
    const Guarded scratch(memory, launch.scratch, {scratch_bytes, DType::float32});
    run({addresses, out.address(), scratch.address()});
    for (std::size_t i = 0; i < in.size(); ++i) in[i].check(text("operand {}", i), false);
    out.check("its result", true);
    scratch.check("its scratch", true);
    out.copy_rows(out.address(), launch.out);
  };
}

class GuardedDevice final : public Device {
 public:
  explicit GuardedDevice(DevicePtr inner) : inner_(std::move(inner)) {}

  // A name of its own keeps its weights apart.
  std::string name() const override { return "guarded " + inner_->name(); }
  int threads() const override { return inner_->threads(); }
  const DeviceMemory& memory() const override { return inner_->memory(); }
  bool keeps_subnormals() const override { return inner_->keeps_subnormals(); }
  bool has_kernel(const Node& node) const override { return inner_->has_kernel(node); }
  bool compiles_regions() const override { return inner_->compiles_regions(); }
  void execute(const std::function<void()>& launches) const override { inner_->execute(launches); }
  void wait() const override { inner_->wait(); }

  bool writes_pitched(const Node& node) const override { return inner_->writes_pitched(node); }
  bool reads_pitched(const Node& node, std::size_t operand) const override {
    return inner_->reads_pitched(node, operand);
  }

  Kernel lower(const Node& node, const Placement& placement) const override {
    Kernel kernel = inner_->lower(node, placement);
    const std::vector<Extent> operands = operands_of(node, placement, kernel);
    if (std::optional<Packing>& packing = kernel.packing) {
      const Extent packed = operands[packing->operand];
      const Launcher pack = guard(
          memory(), [run = packing->run](const Launch& launch) { run(launch.in[0], launch.out); },
          {Extent::of(type_of(node.inputs[packing->operand]), 0)}, packed, 0);
      packing->run = [=, &memory = memory()](Address from, Address to) {
        poison(memory, to, packed.span(), packed.dtype);
        pack({{&from, 1}, to, {}});
      };
    }
    kernel.run = guard(memory(), kernel.run, operands, Extent::of(node.type, placement.pitch),
                       kernel.scratch_bytes);
    return kernel;
  }

  std::optional<Kernel> fuse_depth_first(std::span<const Link> links) const override {
    std::optional<Kernel> kernel = inner_->fuse_depth_first(links);
    if (!kernel) return {};
    std::vector<Extent> operands;
    for (const Link& link : links) {
      std::vector<Extent> own = operands_of(*link.node, *link.placement, *link.kernel);
      // What one link hands to the next is never in memory.
      if (&link != &links.front()) own[link.operand].row_bytes = 0;
      operands.insert(operands.end(), own.begin(), own.end());
    }
    const Extent result = Extent::of(links.back().node->type, links.back().placement->pitch);
    kernel->run = guard(memory(), kernel->run, operands, result, kernel->scratch_bytes);
    return kernel;
  }

 private:
  DevicePtr inner_;
};

}  // namespace

DevicePtr guarded(DevicePtr device) { return std::make_shared<GuardedDevice>(std::move(device)); }

}  // namespace faltung
