// Winograd's weight gradient: dw = GT [sum over tiles of (BT x) * (A dy)]. For each position of a
// transformed tile, that sum is a product of input channels by output channels over the tiles.
#include "cpu/conv/weight_grad.h"
#include "cpu/conv/winograd_tiles.h"

namespace faltung::cpu {
namespace {

/// The sum is (group, panel, position, depth, column).
struct WinogradGrad : WinogradTiles {
  ChannelBlocks blocks{conv.filter.groups, conv.filter.outputs, simd.panel_width};
  /// The products walk down the tiles, so each tile's row should be in another cache set.
  Int tile_pitch = depth < 64 ? depth : odd_lines(depth);

  struct Buffers {
    Int input_pitch, dy_pitch;
    float* inputs;  ///< (position, tile, depth)
    float* dy;      ///< (position, tile, column), for one panel
    const float** input_rows;
    Int* sum_rows;
    Pixels* dy_pixels;
  };

  Buffers take_buffers(Scratch& scratch, Int tiles) const {
    const Int input_pitch = odd_lines(tiles * tile_pitch);
    const Int dy_pitch = odd_lines(tiles * blocks.width);
    return {input_pitch,
            dy_pitch,
            scratch.take<float>(n * n * input_pitch),
            scratch.take<float>(n * n * dy_pitch),
            scratch.take<const float*>(depth),
            scratch.take<Int>(depth),
            scratch.take<Pixels>(tiles)};
  }

  Int scratch_bytes(const Dims& size) const {
    Scratch scratch;
    take_buffers(scratch, product(count(size)));
    return scratch.used();
  }

  bool fits(const Dims& size) const {
    // Every box loads and stores the whole sum, so a large sum needs many tiles in a box.
    const Int fewest = weights_size() * 4 > 2 * l2_bytes() ? 128 : 56;
    return product(count(size)) <= fewest || scratch_bytes(size) <= l2_bytes() * 3 / 4;
  }

  double cycles(const Dims& size, double share) const {
    return product_cycles(simd, product(count(size)) + 12, static_cast<double>(weights_size())) +
           transform_cycles(size, share);
  }

  void add(Job<float> job) const {
    const Int tiles = product(count(job.box.out.size));
    const Buffers b = take_buffers(job.scratch, tiles);
    for (Int row = 0; row < depth; ++row) b.input_rows[row] = b.inputs + row;
    Pixels* next = b.dy_pixels;
    for_each_tile(job.box.out.size, [&](const Dims& corner) {
      point_at(job.box.out, corner, m, job.weights, job.padding, *next++);
    });
    blocks.for_each_group(job.first_block, job.end_block, [&](Int group, Int first, Int columns) {
      transform_inputs(job, group, b.inputs, tile_pitch, b.input_pitch);
      for (Int column = first; column < first + columns; column += blocks.width) {
        const Panel panel = panel_at(simd, column, blocks.outputs);
        if (panel.columns < panel.width) std::fill_n(b.dy, n * n * b.dy_pitch, 0.0F);
        for (Int t = 0; t < tiles; ++t) {
          transforms.output_grad(b.dy_pixels[t].data(), group * blocks.outputs + column,
                                 panel.columns, b.dy + t * panel.width, b.dy_pitch);
        }
        for (Int row = 0; row < depth; ++row) b.sum_rows[row] = row * panel.width;
        const simd::Output<float> sum{job.y, b.sum_rows, job.epilogue};
        for (Int p = 0; p < n * n; ++p) {
          simd.gemm({.rows = depth,
                     .columns = panel.width,
                     .segments = 1,
                     .depth = tiles,
                     .a = b.input_rows,
                     .a_offset = p * b.input_pitch,
                     .a_step = tile_pitch,
                     .b = b.dy + p * b.dy_pitch,
                     .c = sum.from_column(((group * padded + column) * n * n + p * panel.width) *
                                          depth)});
        }
      }
    });
  }

  void store(const float* sum, Int block, float* dw) const {
    const Int group = block / blocks.per_group();
    const Panel panel = panel_at(simd, block % blocks.per_group() * blocks.width, blocks.outputs);
    sum += (group * padded + panel.first) * n * n * depth;
    for_each_slab([&](const DenseConv& part, Int row, float* taps) {
      transforms.weights_grad(sum + row * panel.width, depth * panel.width,
                              part.filter.inputs * panel.width, taps);
      unpack_taps(part, group, panel, taps, dw);
    });
  }
};

}  // namespace

GradMethod<float> winograd_grad(const DenseConv& conv, int m) {
  const auto self = std::make_shared<const WinogradGrad>(WinogradGrad{{conv, m}});
  return {.algorithm = "winograd",
          .detail = self->detail(),
          .blocks = self->blocks,
          .workload = {.granule = self->granule(),
                       .fits = std::bind_front(&WinogradGrad::fits, self),
                       .cycles = std::bind_front(&WinogradGrad::cycles, self)},
          .staging = conv.slide.in.channels_adjacent() ? std::nullopt : std::optional(Staging{}),
          .needs_adjacent_dy = true,
          .sum_size = self->weights_size(),
          .scratch_bytes = std::bind_front(&WinogradGrad::scratch_bytes, self),
          .add = std::bind_front(&WinogradGrad::add, self),
          .store = std::bind_front(&WinogradGrad::store, self)};
}

}  // namespace faltung::cpu
