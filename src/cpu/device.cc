#include "cpu/device.h"

#include <sys/mman.h>

#include <cstring>
#include <fstream>

#include "cpu/conv/choice.h"
#include "cpu/int8/choice.h"
#include "cpu/kernels.h"
#include "cpu/multiplier.h"
#include "cpu/region.h"
#include "functions/attention.h"
#include "functions/integer_product.h"
#include "functions/pool.h"
#include "functions/prob_max_pool.h"
#include "ops/bit_cast.h"
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/group_mean.h"
#include "ops/matmul.h"
#include "ops/philox.h"
#include "ops/ranking.h"
#include "ops/reduce.h"
#include "passes/bit_ops.h"
#include "passes/byte_ops.h"
#include "runtime/kernel_table.h"

namespace faltung::cpu {
namespace {

Kernel group_mean_kernel(const Request& request) {
  const GroupMean& op = *as<GroupMean>(request.node);
  return {[ranks = op.ranks, label = op.label(request.dtype()), dtype = request.dtype(),
           total = product(request.shape())](const Launch& launch) {
    ranks->mean(label, dtype, total, launch.in[0].as<const void>(), launch.out.as<void>());
  }};
}

Kernel bit_cast_kernel(const Request& request) {
  return {[bytes = product(request.shape()) * item_size(request.dtype())](const Launch& launch) {
    std::memcpy(launch.out.as<void>(), launch.in[0].as<const void>(), bytes);
  }};
}

Kernel any_conv_kernel(const Request& request) {
  const auto* op = as<Conv>(request.node);
  return op != nullptr && op->pass == ConvPass::weight_grad
             ? weight_grad_kernel(request, choose_weight_grad(request))
             : conv_kernel(request, choose_conv(request));
}

Kernel any_attention_kernel(const Request& request) {
  return is_one_of<Attention>(request.node) ? attention_kernel(request)
                                            : attention_grad_kernel(request);
}

Kernel integer_product_kernel(const Request& request) {
  return integer_kernel(request, integer_choices(request)[0]);
}

Kernel fused_layer_kernel(const Request& request) {
  const FusedLayer& op = *as<FusedLayer>(request.node);
  const auto [prologue, layer, reduction] = op.parts(request.node.inputs);
  const Request own{layer.node(), request.placement, request.threads, request.math, &request.node};
  Kernel kernel = as<Pool>(layer)          ? pool_kernel(own)
                  : as<MaxPoolGrad>(layer) ? max_pool_grad_kernel(own)
                                           : any_conv_kernel(own);
  kernel.row_kernel.reset();
  return kernel;
}

bool is_elementwise_region(const Node& node) {
  const auto* joint = as<JointRegion>(node);
  return joint != nullptr ? !joint->reduce : as<Region>(node) != nullptr;
}

/// Every kernel.
constexpr auto kKernels = std::to_array<KernelEntry<Kernel(const Request&)>>({
    {is_one_of<Conv>, any_conv_kernel},
    {is_one_of<Matmul>, matmul_kernel},
    {is_one_of<FusedLayer>, fused_layer_kernel},
    {is_elementwise_region, region_kernel},
    {suits_column_sums, column_sums_kernel},
    {is_one_of<Reduce, ReducedRegion>, reduce_kernel},
    {is_on_floats<Pool>, pool_kernel},
    {is_on_floats<MaxPoolGrad>, max_pool_grad_kernel},
    {is_on_floats<BlockSoftmax>, prob_max_pool_kernel},
    {suits_attention, any_attention_kernel},
    {suits_softmax, softmax_kernel},
    {suits_layer_norm, layer_norm_kernel},
    {suits_moments, moments_kernel},
    {suits_resample, resample_kernel},
    {suits_resample_grad, resample_grad_kernel},
    {is_one_of<IntegerProduct>, integer_product_kernel},
    {suits_quantize, quantize_kernel},
    {is_one_of<Lookup>, lookup_kernel},
    {is_one_of<ByteMap>, byte_map_kernel},
    {is_one_of<ByteSum>, byte_sum_kernel},
    {suits_byte_pool, byte_pool_kernel},
    {is_one_of<Philox>, random_kernel},
    {is_one_of<Concat>, concat_kernel},
    {is_one_of<Pad>, pad_kernel},
    {is_one_of<ArgReduce>, arg_reduce_kernel},
    {is_one_of<Scan>, scan_kernel},
    {is_one_of<Gather>, gather_kernel},
    {suits_weighted_rows, weighted_rows_kernel},
    {is_one_of<BitCast>, bit_cast_kernel},
    {is_one_of<Scatter>, scatter_kernel},
    {is_one_of<ArgTopK>, top_k_kernel},
    {is_one_of<NonMaxSuppression>, non_max_suppression_kernel},
    {is_one_of<PackBits>, pack_bits_kernel},
    {is_one_of<UnpackBits>, unpack_bits_kernel},
    {is_one_of<Iota>, iota_kernel},
    {is_one_of<GroupMean>, group_mean_kernel},
});

/// The layouts of the first operand and the result of a node that slides a window from one to the
/// other. Any other node counts as channels-first.
Layouts window_layouts(const Node& node) {
  if (const auto* pool = as<Pool>(node)) return pool->layouts;
  const auto* fused = as<WithEpilogue>(node);
  const auto* integers = as<IntegerProduct>(node);
  const auto* conv = as<Conv>(fused != nullptr      ? *fused->product
                              : integers != nullptr ? *integers->product
                                                    : *node.op);
  if (conv == nullptr || conv->pass == ConvPass::weight_grad) return {};
  return conv->pass == ConvPass::forward ? conv->layouts
                                         : Layouts{conv->layouts.y, conv->layouts.x};
}

bool multiplies_float32(const Node& node) {
  const auto* fused = as<FusedLayer>(node);
  if (fused != nullptr) return !as<Pool>(*fused->layer) && !as<MaxPoolGrad>(*fused->layer);
  return node.type.dtype == DType::float32 &&
         is_one_of<Conv, Matmul, Attention, AttentionGrad>(node);
}

bool maps_bytes(const Node& node) {
  return is_one_of<Lookup, ByteMap>(node) && !node.type.shape.empty();
}

/// Whether a kernel can do with a pitch does not depend on its size.
Int any_pitch(const Node& node) { return node.type.shape.back().value() + 1; }

class Cpu final : public Device {
 public:
  Cpu(int threads, Math math) : threads_(threads, math != Math::strict), math_(math) {}

  std::string name() const override { return "cpu"; }
  int threads() const override { return threads_.count(); }

  bool has_kernel(const Node& node) const override {
    return find_kernel(kKernels, node) != nullptr;
  }

  bool writes_pitched(const Node& node) const override {
    if (as<Concat>(node) || resamples_rows(node) || maps_bytes(node)) return true;
    if (!as<Region>(node) && window_layouts(node).y != Channels::last) return false;
    return region_takes(node, {.fixed = {}, .pitches = {}, .pitch = any_pitch(node)});
  }

  bool reads_pitched(const Node& node, std::size_t operand) const override {
    if (as<Concat>(node)) return true;
    if (maps_bytes(node)) return operand == 0 || as<ByteMap>(node);
    const auto* fused = as<WithEpilogue>(node);
    const bool is_loaded =
        fused != nullptr ? operand >= fused->first_program_operand() : region_of(node) != nullptr;
    if (suits_column_sums(node)) return false;
    if (is_loaded) {
      // The result may get a pitch too, and fewer regions can do with both.
      Placement placement{.fixed = {},
                          .pitches = Extents(operand + 1),
                          .pitch = writes_pitched(node) ? any_pitch(node) : 0};
      placement.pitches[operand] = any_pitch(node.inputs[operand].node());
      return region_takes(node, placement);
    }
    if (operand == 0) return window_layouts(node).x == Channels::last || resamples_rows(node);
    return fused != nullptr && operand == fused->residual_operand() &&
           window_layouts(node).y == Channels::last;
  }

  Kernel lower(const Node& node, const Placement& placement) const override {
    const auto make = find_kernel(kKernels, node);
    if (make == nullptr) bug("the cpu device has no kernel for {}", node.op->name());
    const Request request{node, placement, threads_, math_};
    Kernel kernel = make(request);
    if (math_ == Math::bfloat16 && kernel.factors == Factors::exact && multiplies_float32(node)) {
      kernel.detail += bfloat16_config(request)
                           ? "; in float32, which is faster"
                           : "; in float32, as this CPU has no bfloat16 instructions";
    }
    return kernel;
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

DeviceInfo describe() {
  return {"cpu",
          text("{}, {}, {} threads", model_name(), simd::target_name(), available_threads())};
}

DevicePtr open(const FunctionOptions& options) {
  return std::make_shared<Cpu>(options.threads ? *options.threads : available_threads(),
                               options.math);
}

}  // namespace faltung::cpu
