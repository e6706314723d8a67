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

void add_winograds(const ConvGeometry& s, Method::Kind kind, std::vector<Method>& methods) {
  if (!suits_winograd(s)) return;
  for (const auto [height, width] : simd::kWinogradTiles) {
    // F(6) rounds too much where its large coefficients meet float16.
    if (width == 6 && kind == Method::Kind::winograd_fp16) continue;
    if ((height == 1) == (s.kernel[kHeight] == 1)) methods.push_back({kind, {height, width}});
  }
}

Transform winograd(const Method& method, Int rows) {
  const auto [height, width] = method.tile;
  const simd::TileShape shape{{height + rows - 1, width + 2}, {height, width}, {rows, 3}};
  const std::array tile = {static_cast<int>(height), static_cast<int>(width)};
  const Int positions = product(shape.inputs);
  const double sides = rows == 1 ? 0 : cost::kWinogradSide * static_cast<double>(height + width);
  return {.algorithm = method.kind == Method::Kind::winograd ? Algorithm::winograd
                                                             : Algorithm::winograd_fp16,
          .detail = rows == 1 ? text("F({},3)", width) : text("F({}x{},3x3)", height, width),
          .shape = shape,
          .kernels = simd::winograd(std::ranges::find(simd::kWinogradTiles, tile) -
                                    simd::kWinogradTiles.begin()),
          .positions = positions,
          .cycles = static_cast<double>(positions) * (cost::kWinogradPosition + sides)};
}

bool suits_strided_winograd(const ConvGeometry& s) {
  return s.taps() > 0 && std::ranges::all_of(std::array{kHeight, kWidth}, [&](int axis) {
           return s.kernel[axis] == 3 && s.stride[axis] == 2 && s.dilation[axis] == 1;
         });
}

Transform strided_winograd() {
  return {.algorithm = Algorithm::winograd,
          .detail = "F(3x3,3x3) at stride 2",
          .shape = {{7, 7}, {3, 3}, {3, 3}},
          .kernels = simd::strided_winograd(),
          .positions = 49,
          .cycles = 49 * cost::kStridedPosition};
}

Int power_of_two(Int least) { return static_cast<Int>(std::bit_ceil<std::uint64_t>(least)); }

/// The tile of the smallest sides that hold the kernel, doubled so many times, but not beyond what
/// covers the whole output.
std::array<Int, 2> fft_tile(const ConvGeometry& s, int doublings) {
  std::array<Int, 2> tile{};
  for (const int i : {0, 1}) {
    const Int taps = s.kernel[kHeight + i];
    const Int all = ceil_div(s.out.size[kHeight + i], s.dilation[kHeight + i]) + taps - 1;
    const Int side =
        taps == 1 ? 1 : std::min(power_of_two(taps + 1) << doublings, power_of_two(all));
    tile[i] = std::max<Int>(side, 1 + i);
  }
  return tile;
}

Transform fft(const std::array<Int, 2>& tile, const std::array<Int, 2>& taps) {
  simd::TileShape shape{tile, {tile[0] - taps[0] + 1, tile[1] - taps[1] + 1}, taps};
  const auto roots = std::make_shared<const std::vector<float>>(simd::fft_roots(shape.inputs));
  shape.roots = roots->data();
  const auto inputs = static_cast<double>(product(shape.inputs));
  const Int work = bytes_for<float>(product(tile) * simd::gemm_config<float>().lanes);
  const double beyond_l1 = work > cost::kFftCache ? cost::kFftBeyondL1 : 1;
  return {.algorithm = Algorithm::fft,
          .detail = shape.inputs[0] > 1 ? text("{} tile", join(shape.inputs, "x"))
                                        : text("tile of {}", shape.inputs[1]),
          .shape = shape,
          .kernels = simd::fft(),
          .positions = product(shape.inputs) / 2 * 3,
          .cycles = beyond_l1 * inputs * (cost::kFftInput + std::log2(inputs)) + cost::kFftTile,
          .roots = roots};
}

void add_ffts(const DenseConv& conv, bool forced, std::vector<Method>& methods) {
  const Filter& f = conv.filter;
  const auto per_position =
      static_cast<double>(f.groups * f.inputs * f.outputs * conv.geometry.kernel[kDepth]);
  Int last = 0;
  for (int doublings = 0; doublings < 4; ++doublings) {
    const std::array<Int, 2> tile = fft_tile(conv.geometry, doublings);
    const Int inputs = product(tile);
    const bool modest = (inputs <= kMostFftInputs || tile[0] == 1) &&
                        1.5 * static_cast<double>(inputs) * per_position <= kMostFftWeights &&
                        phases_fit(conv.geometry, 2 * inputs);
    if (std::exchange(last, inputs) == inputs || !(modest || (forced && doublings == 0))) return;
    methods.push_back({Method::Kind::fft, tile});
  }
}

}  // namespace

Transform transform_of(const Method& method, const ConvGeometry& geometry) {
  if (geometry.stride[kWidth] > 1) return strided_winograd();
  const Dims& taps = geometry.kernel;
  return method.kind == Method::Kind::fft ? fft(method.tile, {taps[kHeight], taps[kWidth]})
                                          : winograd(method, taps[kHeight]);
}

void add_transforms(const DenseConv& conv, const Conv& op, const Request& request,
                    std::vector<Method>& methods) {
  using enum Algorithm;
  const ConvGeometry& s = conv.geometry;
  if (request.dtype() != DType::float32 || !dilation_fits_an_output_tile(s)) return;
  const bool free = op.algorithm == automatic && request.math != Math::strict;

  // On a depthwise layer, Winograd's transforms cost more than it saves.
  const bool dense = free && !conv.filter.depthwise();
  if (dense && op.pass == ConvPass::forward && suits_strided_winograd(s))
    methods.push_back({Method::Kind::winograd, {3, 3}});
  if (!suits_fft(s)) return;
  const bool stores_weights = op.pass != ConvPass::weight_grad && request.placement.fixed[1];
  if (op.algorithm == Algorithm::winograd || dense)
    add_winograds(s, Method::Kind::winograd, methods);
  if (op.pass != ConvPass::weight_grad && !stores_weights &&
      bytes_for<float>(conv.filter.inputs * conv.filter.outputs * s.taps()) > l2_bytes()) {
    for (Method method : std::vector(methods)) {
      method.packs_late = true;
      if (method.kind == Method::Kind::winograd && product(s.stride) == 1)
        methods.push_back(method);
    }
  }
  if (op.algorithm == winograd_fp16 || (dense && stores_weights && request.math == Math::fast))
    add_winograds(s, Method::Kind::winograd_fp16, methods);
  if (op.algorithm == Algorithm::fft ||
      (free && !suits_winograd(s) && s.kernel[kHeight] * s.kernel[kWidth] > 3))
    add_ffts(conv, !free, methods);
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
