#include "gpu/conv/slide.h"

namespace faltung::gpu {
namespace {

constexpr Dims kOnes{1, 1, 1};

constexpr const char* kSlideMacros = R"(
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

Dims to_dims(const Extents& values, Int missing) {
  Dims dims{missing, missing, missing};
  std::ranges::copy_backward(values, dims.end());
  return dims;
}

/// Axes that the rank lacks are part of the text, and cost nothing. 1-D shares the kernels of 2-D.
void declare_dims(Source& k, std::string_view name, const Dims& dims, int rank) {
  for (int i = 0; i < 3; ++i) {
    const std::string each = text("{}_{}", name, "dhw"[i]);
    if (rank == 0 || (i == 0 && rank < 3)) {
      k.size(each, dims[i], dims[i]);
    } else {
      k.size(each, dims[i]);
    }
  }
}

}  // namespace

Grid Grid::of(const Activation& sizes, Channels layout) {
  Grid grid{sizes.batch.value(), sizes.channels.value(), to_dims(to_extents(sizes.spatial), 1), 1,
            1};
  if (layout == Channels::last) {
    grid.pixel_step = grid.channels;
  } else if (grid.channels > 1) {
    grid.channel_step = grid.pixels();
  }
  return grid;
}

Matrices Grid::matrices(Ref at, DType dtype, Int groups) const {
  const Line rows = channel_step == 1 ? Line{all_pixels(), channels}
                                      : Line{pixels(), 1, batch, channels * pixels()};
  return {
      at, dtype, groups, channels / groups * channel_step, rows, {channels / groups, channel_step}};
}

Slide Slide::of(const Grid& in, const Grid& out, const Shape& kernel, const Window& window) {
  return {in,
          out,
          window.rank(),
          to_dims(to_extents(kernel), 1),
          to_dims(window.stride, 1),
          to_dims(window.dilation, 1),
          to_dims(to_extents(window.before), 0)};
}

Slide Slide::backward() const {
  Slide result = *this;
  std::swap(result.in, result.out);
  std::swap(result.stride, result.spacing);
  for (int i = 0; i < 3; ++i) result.before[i] = (kernel[i] - 1) * dilation[i] - before[i];
  return result;
}

bool Slide::is_pointwise() const {
  return kernel == kOnes && stride == kOnes && spacing == kOnes && before == Dims{} &&
         in.size == out.size;
}

Int Slide::reach() const {
  // A last Winograd tile overhangs by a few dilations.
  constexpr Int kOverhang = 8;
  double most = 0;
  for (int i = 0; i < 3; ++i) {
    most = std::max(most, double(out.size[i]) * double(stride[i]) + std::abs(double(before[i])) +
                              double(kernel[i] + kOverhang) * double(dilation[i]));
  }
  return convert<Int>(most);
}

void declare(Source& k, std::string_view name, const Grid& grid, int rank) {
  declare_dims(k, name, grid.size, rank);
  k.size(text("{}_image", name), grid.channels * grid.pixels());
  k.size(text("{}_pixel", name), grid.pixel_step);
  k.size(text("{}_channel", name), grid.channel_step, 1);
}

void declare(Source& k, const Slide& slide) {
  k.define(kSlideMacros);
  declare(k, "in", slide.in, slide.rank);
  declare(k, "out", slide.out, slide.rank);
  declare_dims(k, "before", slide.before, slide.rank);
  // A network has few kinds of window. On a GPU, loops over unknown taps cost more than their
  // loads.
  const int rank = k.target().has_warps ? 0 : slide.rank;
  declare_dims(k, "kernel", slide.kernel, rank);
  declare_dims(k, "stride", slide.stride, rank);
  // These two divide.
  declare_dims(k, "dilation", slide.dilation, slide.dilation == kOnes ? 0 : rank);
  declare_dims(k, "spacing", slide.spacing, slide.spacing == kOnes ? 0 : rank);
}

Layer Layer::of(const Node& node, const WithEpilogue& fused) {
  const Conv& op = *as<Conv>(*fused.product);
  const ConvSizes sizes = op.sizes(node.inputs);
  Slide slide = Slide::of(Grid::of(sizes.x, op.layouts.x), Grid::of(sizes.y, op.layouts.y),
                          sizes.kernel, op.window);
  const Int groups = op.groups.value();
  const Int inputs = slide.in.channels / groups;
  const Int outputs = slide.out.channels / groups;
  const Int taps = slide.taps();
  Filters w{groups, inputs, outputs, 0, outputs * inputs * taps, taps, inputs * taps, 1};
  const bool backward = op.pass == ConvPass::input_grad;
  if (backward) {
    slide = slide.backward();
    std::swap(w.inputs, w.outputs);
    std::swap(w.input_step, w.output_step);
  }
  if (op.flip != backward) {
    w.offset = taps - 1;
    w.tap_step = -1;
  }
  return {op.pass, node.type.dtype, slide, w, fused};
}

}  // namespace faltung::gpu
