// The `gemm` algorithm: each output pixel's inputs are copied into one row of a matrix.
#include "gpu/conv/conv.h"
#include "gpu/kernels/formula.h"

namespace faltung::gpu {
namespace {

/// Whether the grid holds these rows as one compact matrix.
bool holds(const Grid& grid, Int groups, Int first, Int height, Int width) {
  return groups == 1 && grid.channels_adjacent() && width == grid.channels &&
         first + height <= grid.pixels();
}

class Im2col final : public ConvAlgorithm {
 public:
  explicit Im2col(const Layer& layer)
      : ConvAlgorithm(layer.w.groups, layer.geometry.out.pixels(),
                      layer.geometry.taps() * layer.w.inputs),
        layer_(layer) {}

  Algorithm kind() const override { return Algorithm::gemm; }

  Ref read_input(CommandList& list, Int first, Int height, Int width) const override {
    return unfold(list, layer_.geometry, layer_.dtype, batch,
                  {Ref::operand(0), first, height, width});
  }

  Ref read_gradient(CommandList& list, Int first, Int height, Int width) const override {
    return unfold(list, SpacedGeometry::pointwise(layer_.geometry.out), layer_.dtype, batch,
                  {Ref::operand(1), first, height, width});
  }

  Ref place_output(CommandList& list, Int first, Int height, Int width) const override {
    return is_plain(layer_.fused) && holds(layer_.geometry.out, batch, first, height, width)
               ? Ref::result().at(first * width, layer_.dtype)
               : list.scratch(batch * height * width, layer_.dtype);
  }

  void write_output(CommandList& list, const Block& block) const override {
    if (block.at.kind == Ref::Kind::result) return;
    store(list, block, matrices_of(layer_.geometry.out, Ref::result(), layer_.dtype, batch),
          layer_.fused, layer_.w.outputs);
  }

  void pack_weights(CommandList& list, Int height, Int width) const override {
    const Filter& w = layer_.w;
    pack(list,
         {layer_.weights(),
          layer_.dtype,
          batch,
          w.group_stride,
          {w.inputs, w.input_stride, layer_.geometry.taps(), w.tap_stride[kWidth]},
          {w.outputs, w.output_stride}},
         Ref::result(), height, width);
  }

  void write_weights(CommandList& list, const Block& block) const override {
    const Filter& w = layer_.w;
    const Formula sums{
        {batch, w.outputs, w.inputs, layer_.geometry.taps()},
        {{block.at, layer_.dtype, {block.height * block.width, block.width, 1, w.inputs}}}};
    store(list, sums, Ref::result().at(w.offset, layer_.dtype),
          {w.group_stride, w.output_stride, w.input_stride, w.tap_stride[kWidth]});
  }

 private:
  Layer layer_;
};

}  // namespace

Ref unfold(CommandList& list, const SpacedGeometry& geometry, DType dtype, Int groups,
           const Block& source) {
  const auto [x, first, height, width] = source;
  if (geometry.is_pointwise() && holds(geometry.in, groups, first, height, width))
    return x.at(first * width, dtype);
  const Ref matrices = list.scratch(groups * height * width, dtype);
  const Int channels = geometry.in.channels / groups;
  Source k(list, "unfold");
  k.type("T", dtype);
  declare(k, geometry);
  k.reads("x", x);
  k.writes("y", matrices);
  k.sizes({{"first", first},
           {"height", height},
           {"width", width},
           {"pixels", geometry.out.pixels()},
           {"channels", channels},
           {"depth", geometry.taps() * channels}});
  k.per_row(R"(const Index pixel = first + row % height, first_channel = row / height * channels;
LOCATE(pixel))");
  // A few channels are too short a run of memory for a warp, so it takes a row of taps side by
  // side.
  const bool spreads_taps =
      list.target.has_warps && channels < kWarp && geometry.kernel[kWidth] > 1;
  k.add(spreads_taps
            ? R"(const Index c = column % channels, tx = column / channels, ix = READ_BY(tx, w);
if (pixel < pixels) TAPS(tz, iz, d) TAPS(ty, iy, h))"
            : "const Index c = column;\nif (pixel < pixels) FOR_TAPS");
  k.add(R"(  y[row * width + TAP * channels + c] = INSIDE ? x[IN(first_channel + c)] : 0;
for (Index i = (pixel < pixels ? depth : 0) + column; i < width; i += columns)
  y[row * width + i] = 0;)");
  const bool in_runs = spreads_taps || geometry.in.channels_adjacent();
  k.for_each(channels * (spreads_taps ? geometry.kernel[kWidth] : 1), groups * height,
             in_runs ? Dispatch::Tiling::wide : Dispatch::Tiling::square);
  return matrices;
}

std::unique_ptr<ConvAlgorithm> im2col(const Layer& layer) {
  return std::make_unique<Im2col>(layer);
}

}  // namespace faltung::gpu
