#include "gpu/conv/conv.h"

namespace faltung::gpu {
namespace {

// With so few uses of each element of a matrix, making the matrix costs more than the product.
constexpr Int kMostDirectUses = 4;
// What moving one element costs, in multiply-adds: one that is written and read again, and one of
// the weights, which are only read. GPUs and CPUs both do about five for each byte.
constexpr double kRoundTrip = 80;
constexpr double kRead = 24;

double cost_of(const ConvAlgorithm& algorithm, const Layer& layer, const Target& target,
               bool fixed) {
  const Gemm sizes = padded(
      target, {layer.dtype, algorithm.batch, algorithm.rows, layer.w.outputs, algorithm.depth});
  const auto m = static_cast<double>(sizes.m);
  const auto n = static_cast<double>(sizes.n);
  const auto k = static_cast<double>(sizes.k);
  return static_cast<double>(algorithm.batch) *
         (m * (k * n + kRoundTrip * (k + n)) + (fixed ? kRead : kRoundTrip) * k * n);
}

void check_winograd(const Conv& op, const Node& node, const Layer& layer) {
  if (!suits_winograd(layer.geometry)) {
    fail(
        "algorithm winograd serves 3x3 kernels with stride 1 (and 1-D ones of 3), not {} with "
        "stride {}",
        op.sizes(node.inputs).kernel, op.window.stride);
  }
  if (layer.dtype != DType::float32) fail("algorithm winograd serves float32, not {}", layer.dtype);
}

}  // namespace

void lower_conv(Lowered& lowered, const Node& node, const WithEpilogue& fused, Math math,
                bool fixed) {
  using enum Algorithm;
  const Conv& op = *as<Conv>(*fused.product);
  const Layer layer = Layer::of(node, fused);
  lowered.list.reach = std::max(lowered.list.reach, layer.geometry.reach());
  if (op.algorithm == winograd_fp16 || op.algorithm == fft)
    fail("algorithm {} serves only the cpu device", op.algorithm);
  if (op.algorithm == cudnn) fail("algorithm cudnn serves only the cuda device");
  if (op.algorithm == Algorithm::winograd) check_winograd(op, node, layer);

  const bool folds = product(layer.geometry.spacing) > 1;
  const bool is_thin = (folds ? layer.w.inputs : layer.w.outputs) <= kMostDirectUses;
  if (op.algorithm == direct || (op.algorithm == automatic && is_thin))
    return convolve_directly(lowered, layer);
  if (folds && convolve_by_folding(lowered, layer)) return;

  std::vector<std::unique_ptr<ConvAlgorithm>> candidates;
  if (op.algorithm != Algorithm::winograd) candidates.push_back(im2col(layer));
  const bool may_transform = op.algorithm == automatic && math != Math::strict &&
                             layer.dtype == DType::float32 && suits_winograd(layer.geometry);
  if (may_transform || op.algorithm == Algorithm::winograd) {
    for (const int tile : {2, 4}) candidates.push_back(gpu::winograd(layer, tile));
  }
  const auto cost = [&](const std::unique_ptr<ConvAlgorithm>& algorithm) {
    return cost_of(*algorithm, layer, lowered.list.target,
                   fixed && op.pass != ConvPass::weight_grad);
  };
  const ConvAlgorithm& best = **std::ranges::min_element(candidates, {}, cost);
  // Winograd's transforms would magnify the error of rounded factors beyond what any mode allows.
  if (best.kind() != Algorithm::gemm) lowered.list.factors = Factors::exact;
  convolve_by_products(lowered, layer, best);
}

}  // namespace faltung::gpu
