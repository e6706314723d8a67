// The `direct` algorithm. Neighbouring items take neighbouring output channels, so a depthwise
// layer reads its input and its weights in runs.
#include "gpu/conv/conv.h"
#include "gpu/kernels/reduce.h"

namespace faltung::gpu {
namespace {

void declare_layer(Source& k, const Layer& layer) {
  k.type("T", layer.dtype);
  declare(k, layer.slide);
  k.reads("x", Ref::operand(0));
  if (layer.w.inputs == 1 && layer.w.outputs == 1) {
    k.define("enum { inputs = 1, group_outputs = 1 };");
  } else {
    k.sizes({{"inputs", layer.w.inputs}, {"group_outputs", layer.w.outputs}});
  }
}

/// As (taps, inputs, all outputs).
void pack_weights(Lowered& lowered, const Layer& layer) {
  const Filters& w = layer.w;
  const Int depth = layer.slide.taps() * w.inputs;
  const Int channels = layer.slide.out.channels;
  pack(lowered.pack(depth * channels, layer.dtype),
       {layer.weights(),
        layer.dtype,
        1,
        0,
        {w.inputs, w.input_step, layer.slide.taps(), w.tap_step},
        {w.outputs, w.output_step, w.groups, w.group_step}},
       Ref::result(), depth, channels);
}

void direct_outputs(Recipe& recipe, const Layer& layer) {
  Source k(recipe, "conv");
  declare_layer(k, layer);
  declare_store(k, layer.fused, layer.dtype);
  k.reads("w", Ref::operand(1));
  // The forward pass pads with zeros, which an infinite weight turns into NaN.
  k.size("pads", layer.pass == ConvPass::forward ? 1 : 0);
  k.per_row("LOCATE(row)");
  k.add("const Index first = column / group_outputs * inputs;\nT total = 0;");
  k.add(product(layer.slide.spacing) > 1 ? "FOR_SOURCES" : "FOR_TAPS");
  k.add(R"({
  if (!INSIDE && !pads) continue;
  T sum = 0;
  for (Index i = 0; i < inputs; ++i)
    sum = MULTIPLY_ADD(INSIDE ? x[IN(first + i)] : 0, w[(TAP * inputs + i) * columns + column], sum);
  total += sum;
}
STORE(OUT(column), column, total))");
  k.for_each(layer.slide.out.channels, layer.slide.out.all_pixels());
}

void direct_weights(Recipe& recipe, const Layer& layer) {
  const Filters& w = layer.w;
  const Slide& slide = layer.slide;
  const Int channels = slide.out.channels;
  const auto term = [&](Source& k) -> std::vector<std::string> {
    declare_layer(k, layer);
    k.reads("dy", Ref::operand(1));
    k.size("channels", channels);
    k.add(R"(const Index m = output % channels, i = output / channels % inputs;
const Index tap = output / channels / inputs;
LOCATE(term)
const Index ix = READ_BY(tap % kernel_w, w), iy = READ_BY(tap / kernel_w % kernel_h, h);
const Index iz = READ_BY(kernel_d == 1 ? 0 : tap / kernel_w / kernel_h, d);)");
    return {"(INSIDE ? x[IN(m / group_outputs * inputs + i)] : 0) * dy[OUT(m)]"};
  };
  const Extents shape = {slide.taps(), w.inputs, w.groups, w.outputs};
  const Ref sums = recipe.scratch(product(shape), layer.dtype);
  reduce(recipe, Combiner::of(Scalar::add, layer.dtype),
         {product(shape), slide.out.all_pixels(), slide.out.pixel_step > 1, term}, sums);
  store(recipe, Formula::compact(sums, layer.dtype, shape), Ref::result().at(w.offset, layer.dtype),
        {w.tap_step, w.input_step, w.group_step, w.output_step});
}

}  // namespace

void convolve_directly(Lowered& lowered, const Layer& layer) {
  lowered.algorithm = "direct";
  if (layer.w.inputs == 1 && layer.w.groups > 1) lowered.detail = "depthwise";
  const bool gives_weights = layer.pass == ConvPass::weight_grad;
  if (!gives_weights) pack_weights(lowered, layer);
  if (convolve_depthwise(lowered.recipe, layer)) return;
  (gives_weights ? direct_weights : direct_outputs)(lowered.recipe, layer);
}

}  // namespace faltung::gpu
