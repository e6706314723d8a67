// The `gemm` algorithm: each output pixel's inputs are copied into one row of a matrix.
#include "gpu/conv/conv.h"
#include "gpu/kernels/formula.h"

namespace faltung::gpu {
namespace {

/// Whether the grid holds these rows as one compact matrix.
bool holds(const Grid& grid, Int groups, Int first, Int height, Int width) {
  return groups == 1 && grid.channel_step == 1 && width == grid.channels &&
         first + height <= grid.all_pixels();
}

class Unfolded final : public Scheme {
 public:
  explicit Unfolded(const Layer& layer)
      : Scheme(layer.w.groups, layer.slide.out.all_pixels(), layer.slide.taps() * layer.w.inputs),
        layer_(layer) {}

  std::string algorithm() const override { return "gemm"; }

  Ref read_input(Recipe& recipe, Int first, Int height, Int width) const override {
    return unfold(recipe, layer_.slide, layer_.dtype, batch,
                  {Ref::operand(0), first, height, width});
  }

  Ref read_gradient(Recipe& recipe, Int first, Int height, Int width) const override {
    return unfold(recipe, Slide::pointwise(layer_.slide.out), layer_.dtype, batch,
                  {Ref::operand(1), first, height, width});
  }

  Ref place_output(Recipe& recipe, Int first, Int height, Int width) const override {
    return is_plain(layer_.fused) && holds(layer_.slide.out, batch, first, height, width)
               ? Ref::result().at(first * width, layer_.dtype)
               : recipe.scratch(batch * height * width, layer_.dtype);
  }

  void write_output(Recipe& recipe, const Block& block) const override {
    if (block.at.kind == Ref::Kind::result) return;
    store(recipe, block, layer_.slide.out.matrices(Ref::result(), layer_.dtype, batch),
          layer_.fused, layer_.w.outputs);
  }

  void pack_weights(Recipe& recipe, Int height, Int width) const override {
    const Filters& w = layer_.w;
    pack(recipe,
         {layer_.weights(),
          layer_.dtype,
          batch,
          w.group_step,
          {w.inputs, w.input_step, layer_.slide.taps(), w.tap_step},
          {w.outputs, w.output_step}},
         Ref::result(), height, width);
  }

  void write_weights(Recipe& recipe, const Block& block) const override {
    const Filters& w = layer_.w;
    const Formula sums{
        {batch, w.outputs, w.inputs, layer_.slide.taps()},
        {{block.at, layer_.dtype, {block.height * block.width, block.width, 1, w.inputs}}}};
    store(recipe, sums, Ref::result().at(w.offset, layer_.dtype),
          {w.group_step, w.output_step, w.input_step, w.tap_step});
  }

 private:
  Layer layer_;
};

}  // namespace

Ref unfold(Recipe& recipe, const Slide& slide, DType dtype, Int groups, const Block& source) {
  const auto [x, first, height, width] = source;
  if (slide.is_pointwise() && holds(slide.in, groups, first, height, width))
    return x.at(first * width, dtype);
  const Ref matrices = recipe.scratch(groups * height * width, dtype);
  const Int channels = slide.in.channels / groups;
  Source k(recipe, "unfold");
  k.type("T", dtype);
  declare(k, slide);
  k.reads("x", x);
  k.writes("y", matrices);
  k.sizes({{"first", first},
           {"height", height},
           {"width", width},
           {"pixels", slide.out.all_pixels()},
           {"channels", channels},
           {"depth", slide.taps() * channels}});
  k.per_row(R"(const Index pixel = first + row % height, first_channel = row / height * channels;
LOCATE(pixel))");
  // A few channels are too short a run of memory for a warp, so it takes a row of taps side by
  // side.
  const bool spreads_taps = recipe.target.has_warps && channels < kWarp && slide.kernel[2] > 1;
  k.add(spreads_taps
            ? R"(const Index c = column % channels, tx = column / channels, ix = READ_BY(tx, w);
if (pixel < pixels) TAPS(tz, iz, d) TAPS(ty, iy, h))"
            : "const Index c = column;\nif (pixel < pixels) FOR_TAPS");
  k.add(R"(  y[row * width + TAP * channels + c] = INSIDE ? x[IN(first_channel + c)] : 0;
for (Index i = (pixel < pixels ? depth : 0) + column; i < width; i += columns)
  y[row * width + i] = 0;)");
  const bool in_runs = spreads_taps || slide.in.channel_step == 1;
  k.for_each(channels * (spreads_taps ? slide.kernel[2] : 1), groups * height,
             in_runs ? Dispatch::Tiling::wide : Dispatch::Tiling::square);
  return matrices;
}

std::unique_ptr<Scheme> unfolded(const Layer& layer) { return std::make_unique<Unfolded>(layer); }

}  // namespace faltung::gpu
