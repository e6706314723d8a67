#include "cpu/conv/transform.h"

#include <bit>

namespace faltung::cpu {
namespace {

// The largest FFT tile that is tried unless the kernel needs more. Its work area fills L2.
constexpr Int kMostFftInputs = 1 << 14;
// Transformed weights beyond this are not worth their memory, unless they are asked for.
constexpr double kMostFftWeights = 16 << 20;

/// Whether a tile for each phase of the dilation takes little room, at these many positions each.
bool phases_fit(const ConvGeometry& s, Int positions) {
  const Int phases = s.dilation[kHeight] * s.dilation[kWidth];
  const Int channels = std::max(s.in.channels * s.kernel[kDepth], s.out.channels);
  return phases == 1 || phases <= 4 * l2_bytes() / (positions * channels);
}

bool suits_fft(const ConvGeometry& s) {
  return s.taps() > 0 && s.stride[kHeight] == 1 && s.stride[kWidth] == 1;
}

bool suits_winograd(const ConvGeometry& s) {
  return suits_fft(s) && s.kernel[kWidth] == 3 &&
         (s.kernel[kHeight] == 3 || s.kernel[kHeight] == 1);
}

void add_winograds(const ConvGeometry& s, Algorithm algorithm, std::vector<Transform>& transforms) {
  for (std::size_t i = 0; i < simd::kWinogradTiles.size() && suits_winograd(s); ++i) {
    const auto [height, width] = simd::kWinogradTiles[i];
    const Int rows = s.kernel[kHeight];
    // F(6) rounds too much where its large coefficients meet float16.
    if ((height == 1) != (rows == 1) || (width == 6 && algorithm == Algorithm::winograd_fp16))
      continue;
    const simd::TileShape shape{{height + rows - 1, width + 2}, {height, width}, {rows, 3}};
    const Int positions = product(shape.inputs);
    transforms.push_back(
        {.algorithm = algorithm,
         .detail = rows == 1 ? text("F({},3)", width) : text("F({}x{},3x3)", height, width),
         .shape = shape,
         .kernels = simd::winograd(i),
         .positions = positions,
         .cycles = static_cast<double>(positions) * (rows == 1 ? 3 : 3 + 0.25 * (height + width))});
  }
}

Int power_of_two(Int least) { return static_cast<Int>(std::bit_ceil<std::uint64_t>(least)); }

/// The tile of the smallest sides that hold the kernel, doubled so many times, but not beyond what
/// covers the whole output.
simd::TileShape fft_shape(const ConvGeometry& s, int doublings) {
  simd::TileShape shape{};
  for (const int i : {0, 1}) {
    const Int taps = s.kernel[kHeight + i];
    const Int all = ceil_div(s.out.size[kHeight + i], s.dilation[kHeight + i]) + taps - 1;
    const Int side =
        taps == 1 ? 1 : std::min(power_of_two(taps + 1) << doublings, power_of_two(all));
    shape.inputs[i] = std::max<Int>(side, 1 + i);
    shape.outputs[i] = shape.inputs[i] - taps + 1;
    shape.taps[i] = taps;
  }
  return shape;
}

Transform fft(simd::TileShape shape) {
  const auto roots = std::make_shared<const std::vector<float>>(simd::fft_roots(shape.inputs));
  shape.roots = roots->data();
  const auto inputs = static_cast<double>(product(shape.inputs));
  return {.algorithm = Algorithm::fft,
          .detail = shape.inputs[0] > 1 ? text("{} tile", join(shape.inputs, "x"))
                                        : text("tile of {}", shape.inputs[1]),
          .shape = shape,
          .kernels = simd::fft(),
          .positions = product(shape.inputs) / 2 * 3,
          .cycles = inputs * (6 + std::log2(inputs)) + 100,
          .roots = roots};
}

void add_ffts(const DenseConv& conv, bool forced, std::vector<Transform>& transforms) {
  const Filter& f = conv.filter;
  const auto per_position =
      static_cast<double>(f.groups * f.inputs * f.outputs * conv.geometry.kernel[kDepth]);
  Int last = 0;
  for (int doublings = 0; doublings < 4; ++doublings) {
    const simd::TileShape shape = fft_shape(conv.geometry, doublings);
    const Int inputs = product(shape.inputs);
    const bool modest = (inputs <= kMostFftInputs || shape.inputs[0] == 1) &&
                        1.5 * static_cast<double>(inputs) * per_position <= kMostFftWeights &&
                        phases_fit(conv.geometry, 2 * inputs);
    if (std::exchange(last, inputs) == inputs || !(modest || (forced && doublings == 0))) return;
    transforms.push_back(fft(shape));
  }
}

}  // namespace

std::vector<Transform> transforms_for(const DenseConv& conv, const Conv& op,
                                      const Request& request) {
  using enum Algorithm;
  const ConvGeometry& s = conv.geometry;
  std::vector<Transform> transforms;
  if (request.dtype() != DType::float32 || !suits_fft(s) || !dilation_fits_an_output_tile(s))
    return transforms;
  const bool free = op.algorithm == automatic && request.math != Math::strict;

  // On a depthwise layer, Winograd's transforms cost more than it saves.
  const bool dense = free && !conv.filter.depthwise();
  const bool stores_weights = op.pass != ConvPass::weight_grad && request.placement.fixed[1];
  if (op.algorithm == Algorithm::winograd || dense) add_winograds(s, winograd, transforms);
  if (op.algorithm == winograd_fp16 || (dense && stores_weights && request.math == Math::fast))
    add_winograds(s, winograd_fp16, transforms);
  if (op.algorithm == Algorithm::fft ||
      (free && !suits_winograd(s) && s.kernel[kHeight] * s.kernel[kWidth] > 3))
    add_ffts(conv, !free, transforms);
  return transforms;
}

bool forces_transform(const Conv& op, const Request& request, const ConvGeometry& geometry) {
  using enum Algorithm;
  if (op.algorithm == automatic || op.algorithm == direct || op.algorithm == gemm) return false;
  if (op.algorithm == cudnn) fail("algorithm cudnn serves the cuda device, not cpu");
  const bool is_fft = op.algorithm == Algorithm::fft;
  if (!(is_fft ? suits_fft(geometry) : suits_winograd(geometry)) || product(geometry.stride) != 1) {
    fail("algorithm {} serves {} with stride 1{}, not {} with stride {}", op.algorithm,
         is_fft ? "kernels" : "3x3 kernels", is_fft ? "" : " (and 1-D ones of 3)",
         op.sizes(request.node.inputs).kernel, op.window.stride);
  }
  if (request.dtype() != DType::float32)
    fail("algorithm {} serves float32, not {}", op.algorithm, request.dtype());
  return true;
}

bool dilation_fits_an_output_tile(const ConvGeometry& s) {
  // The smaller tiles have about eight positions for each tap.
  return s.dilation[kHeight] * s.dilation[kWidth] <= 4 ||
         phases_fit(s, 8 * s.kernel[kHeight] * s.kernel[kWidth]);
}

}  // namespace faltung::cpu
