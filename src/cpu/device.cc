#include "cpu/device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "cpu/kernels.h"
#include "functions/pool.h"
#include "functions/prob_max_pool.h"
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/group_mean.h"
#include "ops/matmul.h"
#include "ops/philox.h"
#include "ops/ranking.h"
#include "ops/reduce.h"
#include "passes/fused.h"

namespace faltung::cpu {
namespace {

Kernel group_mean_kernel(const Request& request) {
  const GroupMean& op = *as<GroupMean>(request.node);
  return {[ranks = op.ranks, label = op.label(request.dtype()), dtype = request.dtype(),
           total = product(request.shape())](const Launch& launch) {
    ranks->mean(label, dtype, total, launch.in[0].as<const void>(), launch.out.as<void>());
  }};
}

/// The layouts of the first operand and the result of a node that slides a window from one to the
/// other. Any other node counts as channels-first.
Layouts window_layouts(const Node& node) {
  if (const auto* pool = as<Pool>(node)) return pool->layouts;
  const auto* fused = as<WithEpilogue>(node);
  const auto* conv = fused != nullptr ? as<Conv>(*fused->product) : as<Conv>(node);
  if (conv == nullptr || conv->pass == ConvPass::weight_grad) return {};
  return conv->pass == ConvPass::forward ? conv->layouts
                                         : Layouts{conv->layouts.y, conv->layouts.x};
}

class Cpu final : public Device {
 public:
  Cpu(int threads, Math math) : threads_(threads, math != Math::strict), math_(math) {}

  std::string name() const override { return "cpu"; }
  int threads() const override { return threads_.count(); }

  bool has_kernel(const Node& node) const override {
    if (suits_layer_norm(node)) return true;
    return (as<Pool>(node) || as<MaxPoolGrad>(node) || as<BlockSoftmax>(node)) &&
           is_float(node.type.dtype);
  }

  bool writes_pitched(const Node& node) const override {
    // A residual lies like the result.
    const auto* fused = as<WithEpilogue>(node);
    return window_layouts(node).y == Channels::last && (fused == nullptr || !fused->has_residual);
  }

  bool reads_pitched(const Node& node, std::size_t operand) const override {
    return as<Concat>(node) || (operand == 0 && window_layouts(node).x == Channels::last);
  }

  Kernel lower(const Node& node, const Placement& placement) const override {
    const Request request{node, placement, threads_, math_};
    const WithEpilogue product = epilogue_of(node);
    const auto* conv = as<Conv>(*product.product);
    if (conv != nullptr && conv->pass == ConvPass::weight_grad)
      return conv_weight_grad_kernel(request);
    if (conv != nullptr || as<Matmul>(*product.product)) {
      Kernel kernel = (conv != nullptr ? conv_kernel : matmul_kernel)(request, product);
      if (product.has_residual) kernel.overwrites = node.inputs.size() - 1;
      return kernel;
    }
    if (as<Pool>(node)) return pool_kernel(request);
    if (as<MaxPoolGrad>(node)) return max_pool_grad_kernel(request);
    if (suits_layer_norm(node)) return layer_norm_kernel(request);
    if (as<BlockSoftmax>(node)) return prob_max_pool_kernel(request);
    if (as<Philox>(node)) return random_kernel(request);
    if (as<Region>(node)) return region_kernel(request);
    if (as<Concat>(node)) return concat_kernel(request);
    if (as<Pad>(node)) return pad_kernel(request);
    if (as<Reduce>(node) || as<ReducedRegion>(node)) return reduce_kernel(request);
    if (as<ArgReduce>(node)) return arg_reduce_kernel(request);
    if (as<Scan>(node)) return scan_kernel(request);
    if (as<Gather>(node)) return gather_kernel(request);
    if (as<Scatter>(node)) return scatter_kernel(request);
    if (as<ArgTopK>(node)) return top_k_kernel(request);
    if (as<NonMaxSuppression>(node)) return non_max_suppression_kernel(request);
    if (as<Iota>(node)) return iota_kernel(request);
    if (as<GroupMean>(node)) return group_mean_kernel(request);
    bug("the cpu device has no kernel for {}", node.op->name());
  }

  std::optional<Kernel> fuse_depth_first(std::span<const Link> links) const override {
    return depth_first_kernel(links, threads_);
  }

  Tensor allocate(DType dtype, const Extents& shape) const override {
    Tensor tensor = Tensor::empty(dtype, shape);
    // Huge pages spare the TLB when weights are streamed, and most page faults at the first run.
    // It is only advice, so a refusal changes nothing.
    constexpr std::size_t kHugePage = 2 << 20;
    void* start = tensor.mutable_data();
    auto bytes = static_cast<std::size_t>(tensor.bytes());
    if (std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
      madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
    return tensor;
  }

  void execute(const std::function<void()>& launches) const override { threads_.session(launches); }

 private:
  Threads threads_;
  Math math_;
};

std::string model_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "CPU";
}

}  // namespace

Int l2_bytes() {
  // Where the system does not say, or the cache is tiny or shared by a cluster, assume a usual one.
  static const Int bytes = std::clamp<Int>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return bytes;
}

DeviceInfo describe() {
  return {"cpu",
          text("{}, {}, {} threads", model_name(), simd::target_name(), available_threads())};
}

DevicePtr open(const FunctionOptions& options) {
  return std::make_shared<Cpu>(options.threads ? *options.threads : available_threads(),
                               options.math);
}

}  // namespace faltung::cpu
