// The weight gradient by Winograd or FFT: dw = back(sum over tiles of transformed x * transformed
// dy). For each position, that sum is a product of input channels by output channels over the
// tiles.
#include "cpu/conv/tiles.h"
#include "cpu/conv/weight_grad.h"

namespace faltung::cpu {
namespace {

/// The sum is (group, panel, position, depth, column).
struct TiledGrad : Tiles {
  ChannelBlocks blocks{conv.filter.groups, conv.filter.outputs, std::min(simd.panel_width, padded)};
  /// The products walk down the tiles, so each tile's row should be in another cache set.
  Int tile_pitch = conv.filter.inputs < 64 ? conv.filter.inputs : odd_lines(conv.filter.inputs);

  Int sum_size() const { return weights_size(); }

  struct Buffers {
    TileWork x_work, dy_work;
    Int input_pitch, dy_pitch;
    float* inputs;  ///< (position, tile, channel)
    float* dy;      ///< (position, tile, column), for one panel
    const float** input_rows;
    Int* sum_rows;
  };

  Buffers take_buffers(Scratch& scratch, const Inputs& in) const {
    const Int input_pitch = odd_lines(in.count * tile_pitch);
    const Int dy_pitch = odd_lines(in.tiles * blocks.width);
    return {TileWork(transform, scratch),
            TileWork(transform, scratch),
            input_pitch,
            dy_pitch,
            scratch.take<float>(positions * input_pitch),
            scratch.take<float>(positions * dy_pitch),
            scratch.take<const float*>(depth),
            scratch.take<Int>(depth)};
  }

  Int scratch_bytes(const Dims& size) const {
    Scratch scratch;
    take_buffers(scratch, inputs(size));
    return scratch.used();
  }

  bool fits(const Dims& size) const {
    const bool large = bytes_for<float>(weights_size()) > 2 * l2_bytes();
    const Int fewest = large ? cost::kLargeGradTiles : cost::kGradTiles;
    const Int bytes = scratch_bytes(size);
    return bytes <=
           (product(count(size)) <= fewest ? cost::kGradOverflow * l2_bytes() : l2_bytes() * 3 / 4);
  }

  double cycles(const Dims& size, double share) const {
    const double beyond_cache = scratch_bytes(size) > l2_bytes() ? cost::kBeyondCache : 1;
    return gemm_cycles(simd, depth, blocks.outputs, product(count(size)),
                       static_cast<double>(positions * conv.filter.groups), 0) +
           sum_cycles(sum_size()) + beyond_cache * transform_cycles(size, share);
  }

  void add(const Job<float>& job) const { multiply(job, false); }

  void multiply(Job<float> job, bool stores) const {
    const Inputs in = inputs(job.output_tile.out.size);
    const Int channels = conv.filter.inputs;
    Buffers b = take_buffers(job.scratch, in);
    auto* const block = job.scratch.take<float>(0);
    for (Int row = 0; row < depth; ++row)
      b.input_rows[row] = b.inputs + row / channels * in.tap_step * tile_pitch + row % channels;
    blocks.for_each_group(job.first_block, job.end_block, [&](Int group, Int first, Int columns) {
      transform_inputs(job, b.x_work, group, b.inputs, tile_pitch, b.input_pitch);
      for (Int column = first; column < first + columns; column += blocks.width) {
        const Panel panel = panel_at(simd, column, blocks.outputs);
        if (panel.columns < panel.width) std::fill_n(b.dy, positions * b.dy_pitch, 0.0F);
        float* to = b.dy;
        for_each_tile(job.output_tile.out.size, [&](const Dims& corner) {
          transform_output_grad(job, b.dy_work, corner, group * blocks.outputs + column,
                                panel.columns, std::exchange(to, to + panel.width), b.dy_pitch);
        });
        for (Int row = 0; row < depth; ++row) b.sum_rows[row] = row * panel.width;
        const simd::Output<float> sum =
            stores ? simd::Output<float>{block, b.sum_rows}
                   : simd::Output<float>{job.y, b.sum_rows, job.epilogue}.from_column(
                         (group * padded + column) * positions * depth);
        for (Int p = 0; p < positions; ++p) {
          simd.gemm({.rows = depth,
                     .columns = panel.width,
                     .segments = 1,
                     .depth = in.tiles,
                     .a = b.input_rows,
                     .a_offset = p * b.input_pitch,
                     .a_step = tile_pitch,
                     .b = b.dy + p * b.dy_pitch,
                     .c = sum.from_column(p * panel.width * depth)});
        }
        if (stores) store_weights(conv, block, group, panel, job.y);
      }
    });
  }

  void store(const float* sum, Int block, float* dw) const {
    const Int group = block / blocks.per_group();
    const Panel panel = panel_at(simd, block % blocks.per_group() * blocks.width, blocks.outputs);
    store_weights(conv, sum + (group * padded + panel.first) * positions * depth, group, panel, dw);
  }
};

/// For a depthwise convolution, whose sum is (block, position, channel).
struct TiledChannelsGrad : Tiles {
  ChannelBlocks blocks{1, conv.filter.groups, simd.lanes};
  Int block_size = positions * blocks.width;
  simd::Loop multiply = map_loop(Scalar::multiply, DType::float32);
  simd::Loop accumulate = map_loop(Scalar::add, DType::float32);

  Int sum_size() const { return blocks.count() * block_size; }

  struct Buffers {
    TileWork x_work, dy_work;
    float *x, *dy;
  };

  Buffers take_buffers(Scratch& scratch) const {
    return {TileWork(transform, scratch), TileWork(transform, scratch),
            scratch.take<float>(block_size), scratch.take<float>(block_size)};
  }

  Int scratch_bytes(const Dims& /*size*/) const {
    Scratch scratch;
    take_buffers(scratch);
    return scratch.used();
  }

  bool fits(const Dims& size) const { return product(count(size)) <= cost::kChannelGradTiles; }

  double cycles(const Dims& size, double share) const {
    return transform_cycles(size, share) + sum_cycles(sum_size()) +
           static_cast<double>(cost::kChannelGradPosition * product(count(size)) * positions *
                               blocks.count());
  }

  void add(Job<float> job) const {
    Buffers b = take_buffers(job.scratch);
    for (Int block = job.first_block; block < job.end_block; ++block) {
      const Int first = block * blocks.width;
      const Int channels = blocks.columns(block);
      float* sum = job.y + block * block_size;
      if (job.epilogue.addend == nullptr) std::fill_n(sum, block_size, 0.0F);
      if (channels < blocks.width) {
        for (float* values : {b.x, b.dy}) std::fill_n(values, block_size, 0.0F);
      }
      for_each_tile(job.output_tile.out.size, [&](Dims corner) {
        transform_output_grad(job, b.dy_work, corner, first, channels, b.dy, blocks.width);
        corner[kDepth] *= job.output_tile.stride[kDepth];
        transform_input(job, b.x_work, corner, first, channels, b.x, blocks.width);
        multiply(b.x, b.dy, nullptr, b.x, block_size);
        accumulate(sum, b.x, nullptr, sum, block_size);
      });
    }
  }

  void store(const float* sum, Int block, float* dw) const {
    store_weights(side_by_side(conv), sum + block * block_size, 0,
                  {block * blocks.width, blocks.columns(block), blocks.width}, dw);
  }
};

template <class Kind>
WeightGradAlgorithm<float> grad_algorithm_of(const Tiles& tiles) {
  const auto self = std::make_shared<const Kind>(Kind{tiles});
  const bool narrows = tiles.transform.algorithm == Algorithm::winograd_fp16;
  std::function<void(Job<float>)> add_and_store;
  if constexpr (std::is_same_v<Kind, TiledGrad>) {
    add_and_store = [self](const Job<float>& job) { self->multiply(job, true); };
  }
  return {.kind = tiles.transform.algorithm,
          .detail = tiles.transform.detail + (narrows ? " with no weights to store" : ""),
          .blocks = self->blocks,
          .workload = {.granule = tiles.granule(),
                       .fits = std::bind_front(&Kind::fits, self),
                       .cycles = std::bind_front(&Kind::cycles, self)},
          .staging = tiles.staging(),
          .needs_adjacent_dy = true,
          .sum_size = self->sum_size(),
          .scratch_bytes = std::bind_front(&Kind::scratch_bytes, self),
          .add = std::bind_front(&Kind::add, self),
          .store = std::bind_front(&Kind::store, self),
          .add_and_store = add_and_store};
}

}  // namespace

WeightGradAlgorithm<float> winograd_or_fft_grad(const DenseConv& conv, const Transform& transform) {
  const Tiles tiles{conv, transform};
  return tiles.channelwise() ? grad_algorithm_of<TiledChannelsGrad>(tiles)
                             : grad_algorithm_of<TiledGrad>(tiles);
}

}  // namespace faltung::cpu
