#include "gpu/conv/geometry.h"

namespace faltung::gpu {
namespace {

constexpr Dims kOnes{1, 1, 1, 1};

constexpr const char* kWindowMacros = R"(
FUNCTION Index source(Index at, Index spacing, Index size) {
  return at >= 0 && at % spacing == 0 && at / spacing < size ? at / spacing : -1;
}
#define SPAN(o, a) \
  const Index start_##a = o * stride_##a - before_##a; \
  const Index end_##a = start_##a + (kernel_##a - 1) * dilation_##a + 1; \
  const Index low_##a = start_##a < 0 ? 0 : (start_##a + spacing_##a - 1) / spacing_##a; \
  const Index high_##a = min(in_##a, (end_##a + spacing_##a - 1) / spacing_##a);
#define LOCATE(p) \
  const Index ox = (p) % out_w, oy = (p) / out_w % out_h; \
  const Index oz = (p) / out_w / out_h % out_d, image = (p) / out_w / out_h / out_d; \
  SPAN(oz, d) SPAN(oy, h) SPAN(ox, w)
#define READ_BY(t, a) source(start_##a + (t) * dilation_##a, spacing_##a, in_##a)
#define TAPS(t, i, a) for (Index t = 0, i = READ_BY(0, a); t < kernel_##a; ++t, i = READ_BY(t, a))
#define SOURCES(t, i, a) \
  for (Index i = low_##a, t; i < high_##a; ++i) \
    if (t = (i * spacing_##a - start_##a) / dilation_##a, start_##a + t * dilation_##a == i * spacing_##a)
#define FOR_TAPS TAPS(tz, iz, d) TAPS(ty, iy, h) TAPS(tx, ix, w)
#define FOR_SOURCES SOURCES(tz, iz, d) SOURCES(ty, iy, h) SOURCES(tx, ix, w)
#define TAP ((tz * kernel_h + ty) * kernel_w + tx)
#define INSIDE ((iz | iy | ix) >= 0)
#define SOURCE ((iz * in_h + iy) * in_w + ix)
#define IN(c) (image * in_image + SOURCE * in_pixel + (c) * in_channel)
#define OUT(c) (image * out_image + ((oz * out_h + oy) * out_w + ox) * out_pixel + (c) * out_channel))";

/// The usual depth is part of the text, so 2-D costs nothing for it. 1-D shares the kernels of 2-D.
void declare_dims(Source& k, std::string_view name, const Dims& dims, Int usual_depth = 1) {
  k.size(text("{}_d", name), dims[kDepth], usual_depth);
  k.size(text("{}_h", name), dims[kHeight]);
  k.size(text("{}_w", name), dims[kWidth]);
}

void declare_window(Source& k, std::string_view name, const Dims& dims, bool in_text) {
  if (!in_text) return declare_dims(k, name, dims);
  for (int axis = kDepth; axis <= kWidth; ++axis)
    k.size(text("{}_{}", name, " dhw"[axis]), dims[axis], dims[axis]);
}

}  // namespace

Matrices matrices_of(const Grid& grid, Ref at, DType dtype, Int groups) {
  const Int step = channel_step(grid);
  const Line rows = step == 1 ? Line{grid.pixels(), grid.channels}
                              : Line{grid.image_pixels(), 1, grid.size[0], grid.stride[0]};
  const Int channels = grid.channels / groups;
  return {at, dtype, groups, channels * step, rows, {channels, step}};
}

SpacedGeometry SpacedGeometry::pointwise(const Grid& grid) {
  return {{grid, grid, kOnes, kOnes, kOnes, {}}};
}

SpacedGeometry SpacedGeometry::backward() const {
  SpacedGeometry result = *this;
  std::swap(result.in, result.out);
  std::swap(result.stride, result.spacing);
  for (int axis = kDepth; axis <= kWidth; ++axis)
    result.before[axis] = span(axis) - 1 - before[axis];
  return result;
}

bool SpacedGeometry::is_pointwise() const {
  return kernel == kOnes && stride == kOnes && spacing == kOnes && before == Dims{} &&
         in.size == out.size;
}

Int SpacedGeometry::reach() const {
  // A last Winograd tile overhangs by a few dilations.
  constexpr Int kOverhang = 8;
  double most = 0;
  for (int i = kDepth; i <= kWidth; ++i) {
    most = std::max(most, double(out.size[i]) * double(stride[i]) + std::abs(double(before[i])) +
                              double(kernel[i] + kOverhang) * double(dilation[i]));
  }
  return convert<Int>(most);
}

void declare(Source& k, std::string_view name, const Grid& grid) {
  declare_dims(k, name, grid.size);
  k.size(text("{}_image", name), grid.stride[0]);
  k.size(text("{}_pixel", name), grid.stride[kWidth]);
  k.size(text("{}_channel", name), channel_step(grid), 1);
}

void declare(Source& k, const SpacedGeometry& geometry) {
  k.define(kWindowMacros);
  declare(k, "in", geometry.in);
  declare(k, "out", geometry.out);
  declare_dims(k, "before", geometry.before, 0);
  // A network has few kinds of window. On a GPU, loops over unknown taps cost more than their
  // loads.
  const bool in_text = k.target().has_warps;
  declare_window(k, "kernel", geometry.kernel, in_text);
  declare_window(k, "stride", geometry.stride, in_text);
  // These two divide.
  declare_window(k, "dilation", geometry.dilation, in_text || geometry.dilation == kOnes);
  declare_window(k, "spacing", geometry.spacing, in_text || geometry.spacing == kOnes);
}

Layer Layer::of(const Node& node, const WithEpilogue& fused) {
  const Conv& op = *as<Conv>(*fused.product);
  DenseConv conv = DenseConv::forward(op, node.inputs);
  const SpacedGeometry forward{conv.geometry};
  if (op.pass != ConvPass::input_grad)
    return {op.pass, node.type.dtype, forward, conv.filter, fused};
  conv.filter = Filter::of(conv.geometry, conv.filter.groups, !op.flip);
  return {op.pass, node.type.dtype, forward.backward(), conv.transposed().filter, fused};
}

}  // namespace faltung::gpu
