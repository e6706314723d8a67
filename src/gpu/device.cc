#include "gpu/device.h"

#include "gpu/conv/library.h"
#include "gpu/launcher.h"
#include "gpu/lower.h"
#include "gpu/replay.h"

namespace faltung::gpu {
namespace {

/// Text that two packings share only if they do the same.
std::string format_of(const CommandList& packing) {
  std::string format;
  const auto add = [&]<class T>(const T& argument) {
    if constexpr (std::is_same_v<T, Ref>) format += text("@{} ", argument.offset);
    if constexpr (std::is_integral_v<T>) format += text("{} ", argument);
  };
  for (const Command& command : packing.commands) {
    const auto& dispatch = std::get<Dispatch>(command);
    format += dispatch.source;
    for (const auto& argument : dispatch.arguments) std::visit(add, argument);
  }
  return format;
}

Factors coarsest_factors(const CommandList& list) {
  Factors coarsest = Factors::exact;
  for (const Command& command : list.commands) {
    if (const auto* product = std::get_if<Product>(&command))
      coarsest = std::max(coarsest, product->gemm.factors);
  }
  return coarsest;
}

class Gpu final : public Device {
 public:
  Gpu(Context& context, const Target& target, Math math, DevicePtr host)
      : context_(context), target_(target), math_(math), host_(std::move(host)) {}

  std::string name() const override { return context_.name(); }
  int threads() const override { return 1; }
  const DeviceMemory& memory() const override { return context_; }
  bool keeps_subnormals() const override { return context_.properties().subnormals; }
  bool has_kernel(const Node& node) const override { return gpu::has_kernel(node); }
  bool compiles_regions() const override { return true; }

  Kernel lower(const Node& node, const Placement& placement) const override {
    const Extents shape = to_extents(node.type.shape);
    if (const Int bytes = checked_bytes(node.type.dtype, shape);
        bytes > context_.largest_buffer()) {
      fail<DeviceError>("its result {}{} needs {} bytes, but the largest allocation of {} is {}",
                        node.type.dtype, shape, bytes, name(), context_.largest_buffer());
    }
    if (runs_on_host(node)) return host_kernel(node, placement);
    LibraryStep library =
        in_context(name(), [&] { return through_library(context_, node, target_, math_); });
    Lowered& lowered = library.lowered;
    const bool has_tensor_cores = context_.properties().tensor_cores;
    Factors factors = library.uses_tf32 ? Factors::tf32 : Factors::exact;
    if (!library.run) {
      lowered = in_context(name(), [&] { return gpu::lower(node, placement, target_, math_); });
      if (has_tensor_cores) factors = coarsest_factors(lowered.list);
      library.run = launcher(context_, std::move(lowered.list.commands), node);
    }
    std::vector<std::string> details = {
        lowered.detail, library.refusal, lowered.list.has_own_product ? "IEEE products" : "",
        factors == Factors::tf32 ? "TF32" : "", factors == Factors::bfloat16 ? "bfloat16" : ""};
    if (math_ == Math::bfloat16 && !has_tensor_cores && lowered.algorithm &&
        node.type.dtype == DType::float32)
      details.emplace_back("in float32, as this device has no bfloat16 products");
    std::erase(details, "");
    Kernel kernel{.run = std::move(library.run),
                  .algorithm = lowered.algorithm,
                  .detail = join(details, "; "),
                  .scratch_bytes = lowered.list.scratch_bytes,
                  .factors = factors};
    if (!lowered.packing.commands.empty()) {
      kernel.packing = {1, format_of(lowered.packing), lowered.packed_bytes,
                        [run = launcher(context_, lowered.packing.commands, node)](
                            Address from, Address to) { run({{&from, 1}, to, {}}); }};
    }
    return kernel;
  }

  void execute(const std::function<void()>& launches) const override { context_.execute(launches); }
  void wait() const override { context_.wait(); }
  std::unique_ptr<Replay> replay() const override { return replay_on(context_); }

 private:
  Kernel host_kernel(const Node& node, const Placement& placement) const {
    Extents operand_bytes;
    std::ranges::transform(node.inputs, std::back_inserter(operand_bytes), bytes);
    const auto run = [&context = context_, host = host_, kernel = host_->lower(node, placement),
                      operand_bytes, type = node.type](const Launch& launch) {
      // What a failed step left behind must not reach other ranks.
      context.wait();
      std::vector<Tensor> operands;
      std::vector<Address> in;
      for (std::size_t i = 0; i < operand_bytes.size(); ++i) {
        Tensor& copy = operands.emplace_back(Tensor::empty(DType::uint8, {operand_bytes[i]}));
        context.download(launch.in[i], copy.mutable_data(), copy.bytes());
        in.push_back(Address::of(copy));
      }
      const Tensor result = Tensor::empty(type.dtype, to_extents(type.shape));
      const Tensor scratch = Tensor::empty(DType::uint8, {kernel.scratch_bytes});
      host->execute([&] { kernel.run({in, Address::of(result), Address::of(scratch)}); });
      context.upload(result.data(), launch.out, result.bytes());
    };
    return {.run = run, .detail = "copied to the host and back", .on_host = true};
  }

  Context& context_;
  Target target_;
  Math math_;
  DevicePtr host_;
};

}  // namespace

DevicePtr open(Context& context, Target target, Math math, DevicePtr host) {
  if (math == Math::strict && !context.properties().subnormals) {
    fail<DeviceError>("{}: math=strict keeps subnormal numbers, but this device flushes them",
                      context.name());
  }
  if (math == Math::strict && !context.properties().ieee_gemm) target.has_gemm = false;
  return std::make_shared<Gpu>(context, target, math, std::move(host));
}

}  // namespace faltung::gpu
