#include "gpu/conv/slide.h"

namespace faltung::gpu {
namespace {

constexpr const char* kSlideMacros = R"(
FUNCTION Index source(Index at, Index spacing, Index size) {
  return at >= 0 && at % spacing == 0 && at / spacing < size ? at / spacing : -1;
}
#define LOCATE(p) \
  const Index ox = (p) % out_w, oy = (p) / out_w % out_h; \
  const Index oz = (p) / out_w / out_h % out_d, image = (p) / out_w / out_h / out_d;
#define FOR_TAPS \
  for (Index tz = 0, tap = 0; tz < kernel_d; ++tz) \
    for (Index ty = 0; ty < kernel_h; ++ty) \
      for (Index tx = 0; tx < kernel_w; ++tx, ++tap)
#define IZ source(oz * stride_d + tz * dilation_d - before_d, spacing_d, in_d)
#define IY source(oy * stride_h + ty * dilation_h - before_h, spacing_h, in_h)
#define IX source(ox * stride_w + tx * dilation_w - before_w, spacing_w, in_w)
#define INSIDE ((IZ | IY | IX) >= 0)
#define SOURCE ((IZ * in_h + IY) * in_w + IX)
#define IN(c) (image * in_image + SOURCE * in_pixel + (c) * in_channel)
#define OUT(c) (image * out_image + ((oz * out_h + oy) * out_w + ox) * out_pixel + (c) * out_channel))";

Dims to_dims(const Extents& values, Int missing) {
  Dims dims{missing, missing, missing};
  std::ranges::copy_backward(values, dims.end());
  return dims;
}

/// Below three dimensions the depth is part of the text, and costs nothing.
void declare_dims(Source& k, std::string_view name, const Dims& dims, int rank) {
  if (rank < 3) {
    k.size(text("{}_d", name), dims[0], dims[0]);
  } else {
    k.size(text("{}_d", name), dims[0]);
  }
  k.size(text("{}_h", name), dims[1]);
  k.size(text("{}_w", name), dims[2]);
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
  constexpr Dims kOnes{1, 1, 1};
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
  declare_dims(k, "kernel", slide.kernel, slide.rank);
  declare_dims(k, "stride", slide.stride, slide.rank);
  declare_dims(k, "dilation", slide.dilation, slide.rank);
  declare_dims(k, "before", slide.before, slide.rank);
  if (slide.spacing == Dims{1, 1, 1}) {
    k.define("enum { spacing_d = 1, spacing_h = 1, spacing_w = 1 };");
  } else {
    declare_dims(k, "spacing", slide.spacing, slide.rank);
  }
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
