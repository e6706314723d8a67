// How a transform's tiles cover an output tile, for the forward pass and the weight gradient alike.
#pragma once

#include "cpu/conv/algorithm.h"
#include "cpu/conv/transform.h"

namespace faltung::cpu {

/// Runs one thread's transforms on the tiles of a grid.
class TileWork {
 public:
  TileWork(const Transform& transform, Scratch& scratch);

  const simd::TileShape& shape() const { return shape_; }

  /// Transforms `channels` channels, from `first` on, of the `sides` pixels from `corner` on.
  void forward(simd::Transforms::Forward transform, const std::array<Int, 2>& sides,
               const Grid& grid, const Dims& step, const Dims& corner, const float* data,
               const float* padding, Int first, Int channels, float* to, Int pitch);

 private:
  simd::TileShape shape_;
  const float** border_;
  /// The pixels of the first tile that lay wholly inside the grid, which serve all others that do.
  const float** inner_;
  Int inner_offset_ = -1;
};

/// Calls f(offset) for the pixels from `corner` on, `step` apart, with -1 for those off the grid.
template <class F>
void for_each_pixel(const Grid& grid, const Dims& corner, const std::array<Int, 2>& sides,
                    const Dims& step, const F& f) {
  const auto inside = [&](int axis, Int i) {
    return static_cast<std::uint64_t>(corner[axis] + i * step[axis]) <
           static_cast<std::uint64_t>(grid.size[axis]);
  };
  const Int pitch = step[kWidth] * grid.stride[kWidth];
  for (Int i = 0; i < sides[0]; ++i) {
    const bool in_grid = inside(kDepth, 0) && inside(kHeight, i);
    const Int row = in_grid ? grid.at(corner) + i * step[kHeight] * grid.stride[kHeight] : 0;
    for (Int j = 0; j < sides[1]; ++j) f(in_grid && inside(kWidth, j) ? row + j * pitch : -1);
  }
}

/// With a dilation of d, a tile's pixels are d apart, and d tiles interleave. The taps of a third
/// axis join the channels in the products' sum.
struct Tiles {
  DenseConv conv;
  Transform transform;
  simd::GemmConfig<float> simd = simd::gemm_config<float>();
  Int positions = transform.positions;
  Int tile_outputs = product(transform.shape.outputs);
  /// The taps of the third axis.
  Int planes = conv.geometry.kernel[kDepth];
  /// The terms of each product.
  Int depth = planes * conv.filter.inputs;
  /// A group's output channels, in whole vectors.
  Int padded = round_up(conv.filter.outputs, simd.lanes);

  /// The transformed input of an output tile is a list of tiles, plane by plane.
  struct Inputs {
    Int tiles;     ///< of the output
    Int tap_step;  ///< tiles from one tap of the third axis to the next
    Int count;
    /// Whether neighbouring outputs share planes, which are then transformed once.
    bool shared;
  };
  Inputs inputs(const Dims& size) const;

  Dims granule() const;
  /// The elements of the transformed weights.
  Int weights_size() const { return conv.filter.groups * padded * depth * positions; }
  /// The estimated cycles of an output tile's transforms, with this share of the output channels.
  double transform_cycles(const Dims& size, double share) const;
  std::optional<Staging> staging() const {
    return conv.geometry.in.channels_adjacent() ? std::nullopt : std::optional(Staging{});
  }
  /// Whether each channel is a product of its own, for the algorithms that keep channels in the
  /// lanes.
  bool channelwise() const {
    return conv.filter.depthwise() && planes == 1 &&
           transform.algorithm != Algorithm::winograd_fp16;
  }

  /// How many tiles cover each axis of an output tile.
  Dims count(Dims size) const;

  /// Calls f(corner) with the first output pixel of every tile of an output tile, plane by plane.
  template <class F>
  void for_each_tile(const Dims& size, const F& f) const {
    Dims tiles = count(size);
    std::swap(tiles[0], tiles[kDepth]);
    for_each_point(tiles, [&](Dims tile) {
      std::swap(tile[0], tile[kDepth]);
      for (const int axis : {kHeight, kWidth}) {
        const Int d = conv.geometry.dilation[axis];
        const Int m = transform.shape.outputs[axis - kHeight];
        tile[axis] = d == 1 ? tile[axis] * m : tile[axis] / d * m * d + tile[axis] % d;
      }
      f(tile);
    });
  }

  /// Lists where one tile's outputs lie.
  void list_outputs(const Grid& out, const Dims& corner, Int* offsets) const;
  /// Transforms some channels of the input of the tile at `corner`, whose plane is the input's.
  void transform_input(const Job<float>& job, TileWork& work, Dims corner, Int first, Int channels,
                       float* to, Int pitch) const;
  /// Transforms one group's input for the whole output tile, into (position, tile, channel).
  void transform_inputs(const Job<float>& job, TileWork& work, Int group, float* to, Int tile_pitch,
                        Int position_pitch) const;
  /// The same for some channels of a tile of dy, which is the job's `weights`.
  void transform_output_grad(const Job<float>& job, TileWork& work, const Dims& corner, Int first,
                             Int channels, float* to, Int pitch) const;

  /// Transforms one panel of a group's weights, for a run of a product's terms at a time, and calls
  /// f(first_term, transform), where transform(to, pitch) gives (position, term, column).
  using Slab = std::function<void(Int, const std::function<void(float*, Int)>&)>;
  void transform_weights(const DenseConv& filters, const float* weights, Int group,
                         const Panel& panel, const Slab& f) const;
  /// The reverse, for the weight gradient: from (position, term, column).
  void store_weights(const DenseConv& filters, const float* from, Int group, const Panel& panel,
                     float* weights) const;
};

}  // namespace faltung::cpu
