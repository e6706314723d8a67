#include "selftest/guarded.h"

#include "runtime/verify/checks.h"

namespace faltung {
namespace {

// A page, which keeps every alignment.
constexpr Int kZone = 4096;

struct Extent {
  Int bytes;
  DType dtype;
};

/// A copy of some memory between two zones.
class Guarded {
 public:
  Guarded(const DeviceMemory& memory, Address original, Extent extent)
      : memory_(memory),
        bytes_(extent.bytes),
        buffer_(memory.allocate(DType::uint8, {bytes_ + 2 * kZone})) {
    poison(memory, Address::of(buffer_), buffer_.size(), extent.dtype);
    if (bytes_ > 0) memory.copy(original, address(), bytes_);
    before_ = contents();
  }

  Address address() const { return Address::of(buffer_) + kZone; }

  void check(std::string_view what, bool may_change) const {
    const std::string after = contents();
    const auto same = [&](Int first, Int count) {
      return after.compare(first, count, before_, first, count) == 0;
    };
    if (!same(0, kZone)) fail("the kernel wrote before the start of {}", what);
    if (!same(kZone + bytes_, kZone)) fail("the kernel wrote beyond the end of {}", what);
    if (!may_change && !same(kZone, bytes_)) fail("the kernel wrote to {}", what);
  }

 private:
  std::string contents() const {
    std::string bytes(buffer_.size(), 0);
    memory_.download(Address::of(buffer_), bytes.data(), buffer_.size());
    return bytes;
  }

  const DeviceMemory& memory_;
  Int bytes_;
  Tensor buffer_;
  std::string before_;
};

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
    memory.copy(out.address(), launch.out, result.bytes);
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

  Kernel lower(const Node& node, const Placement& placement) const override {
    Kernel kernel = inner_->lower(node, placement);
    std::vector<Extent> operands;
    for (const Expr& x : node.inputs) operands.push_back({bytes(x), x.dtype()});
    if (std::optional<Packing>& packing = kernel.packing) {
      Extent& operand = operands[packing->operand];
      const Extent plain = std::exchange(operand, {packing->bytes, operand.dtype});
      const Launcher pack = guard(
          memory(), [run = packing->run](const Launch& launch) { run(launch.in[0], launch.out); },
          {plain}, operand, 0);
      packing->run = [=, &memory = memory()](Address from, Address to) {
        poison(memory, to, operand.bytes, operand.dtype);
        pack({{&from, 1}, to, {}});
      };
    }
    const DType dtype = node.type.dtype;
    kernel.run =
        guard(memory(), kernel.run, operands,
              {checked_bytes(dtype, to_extents(node.type.shape)), dtype}, kernel.scratch_bytes);
    return kernel;
  }

 private:
  DevicePtr inner_;
};

}  // namespace

DevicePtr guarded(DevicePtr device) { return std::make_shared<GuardedDevice>(std::move(device)); }

}  // namespace faltung
