#include "cpu/conv/tiles.h"

namespace faltung::cpu {
namespace {

/// Room to transform a panel of weights, a slab of inputs at a time, within L1 for small kernels.
class Slabs {
 public:
  Slabs(const Transform& transform, const Panel& panel)
      : taps_(product(transform.shape.taps)),
        inputs_(std::max<Int>(144 / taps_, 1)),
        values_(taps_ * inputs_ * panel.width) {
    Scratch size;
    const TileWork measured(transform, size);
    memory_ = Tensor::empty(DType::uint8, {size.used()});
    Scratch scratch(static_cast<std::byte*>(memory_.mutable_data()));
    shape = TileWork(transform, scratch).shape();
  }

  /// Calls f(part, term, values), where `part` is the 2-D convolution of the terms from `term` on.
  template <class F>
  void for_each(const DenseConv& conv, const F& f) {
    const Int channels = conv.filter.inputs;
    for (Int term = 0; term < conv.geometry.kernel[kDepth] * channels;) {
      DenseConv part = conv;
      part.geometry.kernel[kDepth] = 1;
      part.filter.inputs = std::min(inputs_, channels - term % channels);
      part.filter.offset += term / channels * part.filter.tap_stride[kDepth] +
                            term % channels * part.filter.input_stride;
      f(part, term, values_.data());
      term += part.filter.inputs;
    }
  }

  simd::TileShape shape{};

 private:
  Int taps_, inputs_;
  std::vector<float> values_;
  Tensor memory_;
};

}  // namespace

TileWork::TileWork(const Transform& transform, Scratch& scratch)
    : shape_(transform.shape),
      border_(scratch.take<const float*>(product(shape_.inputs))),
      inner_(scratch.take<const float*>(product(shape_.inputs))) {
  if (transform.roots)
    shape_.work = scratch.take<float>(product(shape_.inputs) * simd::gemm_config<float>().lanes);
}

void TileWork::forward(simd::Transforms::Forward transform, const std::array<Int, 2>& sides,
                       const Grid& grid, const Dims& step, const Dims& corner, const float* data,
                       const float* padding, Int first, Int channels, float* to, Int pitch) {
  const auto within = [&](int axis, Int side) {
    return corner[axis] >= 0 && corner[axis] + (side - 1) * step[axis] < grid.size[axis];
  };
  const bool inner = within(kDepth, 1) && within(kHeight, sides[0]) && within(kWidth, sides[1]);
  if (!inner || inner_offset_ < 0) {
    const float** next = inner ? inner_ : border_;
    for_each_pixel(grid, corner, sides, step,
                   [&](Int offset) { *next++ = offset < 0 ? padding : data + offset; });
    if (inner) inner_offset_ = grid.at(corner);
  }
  transform(shape_, inner ? inner_ : border_, first + (inner ? grid.at(corner) - inner_offset_ : 0),
            channels, to, pitch);
}

Dims Tiles::count(Dims size) const {
  for (const int axis : {kHeight, kWidth}) {
    const Int d = conv.geometry.dilation[axis];
    const Int span = transform.shape.outputs[axis - kHeight] * d;
    size[axis] = size[axis] / span * d + std::min(d, size[axis] % span);
  }
  return size;
}

Tiles::Inputs Tiles::inputs(const Dims& size) const {
  const Int tiles = product(count(size));
  const Int dilation = conv.geometry.dilation[kDepth];
  const bool shared = conv.geometry.stride[kDepth] == 1 && dilation <= size[kDepth];
  const Int step = shared ? tiles / size[kDepth] * dilation : tiles;
  return {tiles, step, tiles + (planes - 1) * step, shared};
}

Dims Tiles::granule() const {
  const auto [height, width] = transform.shape.outputs;
  return {1, 1, height * conv.geometry.dilation[kHeight], width * conv.geometry.dilation[kWidth]};
}

double Tiles::transform_cycles(const Dims& size, double share) const {
  const Filter& f = conv.filter;
  const auto vectors = [&](Int channels) {
    const Int steps =
        transform.roots ? ceil_div(channels, simd.lanes) : loop_steps(channels, simd.lanes);
    return static_cast<double>(steps) * (simd.lanes == 16 ? cost::kWideTransform : 1);
  };
  const Inputs in = inputs(size);
  const auto tiles = static_cast<double>(in.tiles);
  if (channelwise()) return share * tiles * vectors(f.groups) * 2 * transform.cycles;
  // A share of several groups needs only their inputs.
  const double groups = std::max(share * static_cast<double>(f.groups), 1.0);
  return groups * static_cast<double>(in.count) *
             (cost::kInputTile + vectors(f.inputs) * transform.cycles) +
         share * static_cast<double>(f.groups) * tiles *
             (cost::kOutputTile + vectors(f.outputs) * cost::kTransformBack * transform.cycles) +
         tiles * static_cast<double>(cost::kPointer * tile_outputs);
}

void Tiles::list_outputs(const Grid& out, const Dims& corner, Int* offsets) const {
  for_each_pixel(out, corner, transform.shape.outputs, conv.geometry.dilation,
                 [&](Int offset) { *offsets++ = offset; });
}

void Tiles::transform_input(const Job<float>& job, TileWork& work, Dims corner, Int first,
                            Int channels, float* to, Int pitch) const {
  const ConvGeometry& output_tile = job.output_tile;
  for (const int axis : {kHeight, kWidth}) corner[axis] *= output_tile.stride[axis];
  for (int axis = 0; axis <= kWidth; ++axis) corner[axis] -= output_tile.before[axis];
  work.forward(transform.kernels.input, transform.shape.inputs, output_tile.in,
               output_tile.dilation, corner, job.x, job.padding, first, channels, to, pitch);
}

void Tiles::transform_inputs(const Job<float>& job, TileWork& work, Int group, float* to,
                             Int tile_pitch, Int position_pitch) const {
  const ConvGeometry& output_tile = job.output_tile;
  const Inputs in = inputs(output_tile.out.size);
  const Int thickness = output_tile.out.size[kDepth];
  Dims size = output_tile.out.size;
  size[kDepth] = in.count / (in.tiles / thickness);
  for_each_tile(size, [&](Dims corner) {
    if (const Int i = corner[kDepth]; !in.shared)
      corner[kDepth] =
          i % thickness * output_tile.stride[kDepth] + i / thickness * output_tile.dilation[kDepth];
    transform_input(job, work, corner, group * conv.filter.inputs, conv.filter.inputs, to,
                    position_pitch);
    to += tile_pitch;
  });
}

void Tiles::transform_output_grad(const Job<float>& job, TileWork& work, const Dims& corner,
                                  Int first, Int channels, float* to, Int pitch) const {
  work.forward(transform.kernels.output_grad, transform.shape.outputs, job.output_tile.out,
               conv.geometry.dilation, corner, job.weights, job.padding, first, channels, to,
               pitch);
}

void Tiles::transform_weights(const DenseConv& filters, const float* weights, Int group,
                              const Panel& panel, const Slab& f) const {
  Slabs slabs(transform, panel);
  std::vector<const float*> taps(product(transform.shape.taps));
  slabs.for_each(filters, [&](const DenseConv& part, Int term, float* values) {
    pack_taps(part, group, panel, weights, values);
    const Int count = part.filter.inputs * panel.width;
    for (std::size_t i = 0; i < taps.size(); ++i) taps[i] = values + static_cast<Int>(i) * count;
    f(term, [&](float* to, Int pitch) {
      transform.kernels.weights(slabs.shape, taps.data(), 0, count, to, pitch);
    });
  });
}

void Tiles::store_weights(const DenseConv& filters, const float* from, Int group,
                          const Panel& panel, float* weights) const {
  Slabs slabs(transform, panel);
  std::vector<Int> taps(product(transform.shape.taps));
  slabs.for_each(filters, [&](const DenseConv& part, Int term, float* values) {
    const Int count = part.filter.inputs * panel.width;
    for (std::size_t i = 0; i < taps.size(); ++i) taps[i] = static_cast<Int>(i) * count;
    transform.kernels.weights_grad(slabs.shape, from + term * panel.width, depth * panel.width,
                                   count, {values, taps.data()});
    unpack_taps(part, group, panel, values, weights);
  });
}

}  // namespace faltung::cpu
