// The kernels of the `cpu` device, one function for each kind of node.
#pragma once

#include "cpu/cost_model.h"
#include "cpu/simd/kernels.h"
#include "cpu/threads.h"
#include "passes/fused.h"
#include "runtime/device.h"

namespace faltung::cpu {

/// What a kernel is made for.
struct Request {
  const Node& node;
  const Placement& placement;
  Threads threads;
  Math math;
  /// The FusedLayer whose layer the node is, if any. The kernel is launched on that one's operands.
  const Node* whole = nullptr;

  Extents shape() const { return to_extents(node.type.shape); }
  DType dtype() const { return node.type.dtype; }
};

Kernel pool_kernel(const Request& request);
Kernel max_pool_grad_kernel(const Request& request);
Kernel attention_kernel(const Request& request);
Kernel attention_grad_kernel(const Request& request);
Kernel softmax_kernel(const Request& request);
Kernel layer_norm_kernel(const Request& request);
Kernel moments_kernel(const Request& request);
Kernel resample_kernel(const Request& request);
Kernel resample_grad_kernel(const Request& request);
Kernel prob_max_pool_kernel(const Request& request);
Kernel random_kernel(const Request& request);
Kernel matmul_kernel(const Request& request);
Kernel region_kernel(const Request& request);
Kernel concat_kernel(const Request& request);
Kernel pad_kernel(const Request& request);
Kernel reduce_kernel(const Request& request);
Kernel column_sums_kernel(const Request& request);
Kernel arg_reduce_kernel(const Request& request);
Kernel scan_kernel(const Request& request);
Kernel gather_kernel(const Request& request);
Kernel weighted_rows_kernel(const Request& request);
Kernel scatter_kernel(const Request& request);
Kernel pack_bits_kernel(const Request& request);
Kernel unpack_bits_kernel(const Request& request);
Kernel iota_kernel(const Request& request);
Kernel top_k_kernel(const Request& request);
Kernel non_max_suppression_kernel(const Request& request);
Kernel quantize_kernel(const Request& request);
Kernel lookup_kernel(const Request& request);
Kernel byte_map_kernel(const Request& request);
Kernel byte_sum_kernel(const Request& request);
Kernel byte_pool_kernel(const Request& request);

// Whether one of those serves a node. A composite that none serves is expanded.
bool suits_attention(const Node& node);
bool suits_softmax(const Node& node);
bool suits_layer_norm(const Node& node);
bool suits_moments(const Node& node);
bool suits_column_sums(const Node& node);
bool suits_resample(const Node& node);
bool suits_resample_grad(const Node& node);
bool suits_weighted_rows(const Node& node);
bool suits_quantize(const Node& node);
bool suits_byte_pool(const Node& node);
/// Whether the node resamples another axis than the last, and so moves whole rows.
bool resamples_rows(const Node& node);

std::optional<Kernel> depth_first_kernel(std::span<const Link> links, const Threads& threads);
/// The RowKernel of a kernel that makes each row of `width` elements from a row of `read` elements
/// of its first operand. `rows` is given the first row and the end.
RowKernel row_kernel(const Request& request, Int width, Int read,
                     const std::function<void(const Launch&, Int, Int)>& rows);

/// The loop for a scalar operation on operands of `dtype`: vectorised by hand if it matters.
simd::Loop map_loop(Scalar op, DType dtype);

/// Calls `f` with a float or a double, whichever stores `dtype`.
template <class F>
auto with_float(DType dtype, const F& f) {
  return dtype == DType::float64 ? f(double{}) : f(float{});
}

/// The scratch that this many elements take.
template <class T>
Int bytes_for(Int count) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the elements may be pointers
  return round_up(count * Int{sizeof(T)}, 64);
}

/// Hands out pieces of scratch memory. Without memory, it only adds up their sizes.
class Scratch {
 public:
  explicit Scratch(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(Int count) {
    const Int offset = std::exchange(used_, used_ + bytes_for<T>(count));
    return memory_ != nullptr ? reinterpret_cast<T*>(memory_ + offset) : nullptr;
  }
  Int used() const { return used_; }

 private:
  std::byte* memory_;
  Int used_ = 0;
};

}  // namespace faltung::cpu
