// The `direct` algorithm. Neighbouring items take neighbouring output channels, so a depthwise
// layer reads its input and its weights in runs.
#include "gpu/conv/conv.h"
#include "gpu/kernels/reduce.h"

namespace faltung::gpu {
namespace {

void declare_layer(Source& k, const Layer& layer) {
  k.type("T", layer.dtype);
  declare(k, layer.geometry);
  k.reads("x", Ref::operand(0));
  if (layer.w.inputs == 1 && layer.w.outputs == 1) {
    k.define("enum { inputs = 1, group_outputs = 1 };");
  } else {
    k.sizes({{"inputs", layer.w.inputs}, {"group_outputs", layer.w.outputs}});
  }
}

/// As (taps, inputs, all outputs).
void pack_weights(Lowered& lowered, const Layer& layer) {
  const Filter& w = layer.w;
  const Int depth = layer.geometry.taps() * w.inputs;
  const Int channels = layer.geometry.out.channels;
  pack(lowered.pack(depth * channels, layer.dtype),
       {layer.weights(),
        layer.dtype,
        1,
        0,
        {w.inputs, w.input_stride, layer.geometry.taps(), w.tap_stride[kWidth]},
        {w.outputs, w.output_stride, w.groups, w.group_stride}},
       Ref::result(), depth, channels);
}

void direct_outputs(CommandList& list, const Layer& layer) {
  Source k(list, "conv");
  declare_layer(k, layer);
  declare_store(k, layer.fused, layer.dtype);
  k.reads("w", Ref::operand(1));
  // The forward pass pads with zeros, which an infinite weight turns into NaN.
  k.size("pads", layer.pass == ConvPass::forward ? 1 : 0);
  k.per_row("LOCATE(row)");
  k.add("const Index first = column / group_outputs * inputs;\nT total = 0;");
  k.add(product(layer.geometry.spacing) > 1 ? "FOR_SOURCES" : "FOR_TAPS");
  k.add(R"({
  if (!INSIDE && !pads) continue;
  T sum = 0;
  for (Index i = 0; i < inputs; ++i)
    sum = MULTIPLY_ADD(INSIDE ? x[IN(first + i)] : 0, w[(TAP * inputs + i) * columns + column], sum);
  total += sum;
}
STORE(OUT(column), column, total))");
  k.for_each(layer.geometry.out.channels, layer.geometry.out.pixels());
}

void direct_weights(CommandList& list, const Layer& layer) {
  const Filter& w = layer.w;
  const SpacedGeometry& geometry = layer.geometry;
  const Int channels = geometry.out.channels;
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
  const Extents shape = {geometry.taps(), w.inputs, w.groups, w.outputs};
  const Ref sums = list.scratch(product(shape), layer.dtype);
  reduce(list, Combiner::of(Scalar::add, layer.dtype),
         {product(shape), geometry.out.pixels(), geometry.out.stride[kWidth] > 1, term}, sums);
  store(list, Formula::compact(sums, layer.dtype, shape), Ref::result().at(w.offset, layer.dtype),
        {w.tap_stride[kWidth], w.input_stride, w.group_stride, w.output_stride});
}

}  // namespace

void convolve_directly(Lowered& lowered, const Layer& layer) {
  lowered.algorithm = Algorithm::direct;
  if (layer.w.inputs == 1 && layer.w.groups > 1) lowered.detail = "depthwise";
  const bool gives_weights = layer.pass == ConvPass::weight_grad;
  if (!gives_weights) pack_weights(lowered, layer);
  if (convolve_depthwise(lowered.list, layer)) return;
  (gives_weights ? direct_weights : direct_outputs)(lowered.list, layer);
}

}  // namespace faltung::gpu
