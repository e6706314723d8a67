// Winograd convolution, fused: a box's tiles are transformed, multiplied and transformed back while
// they are in the cache. Each of the n * n positions of a transformed tile is a GEMM of its own.
#include "cpu/conv/winograd_tiles.h"

namespace faltung::cpu {
namespace {

struct Winograd : WinogradTiles {
  ChannelBlocks blocks{conv.filter.groups, conv.filter.outputs,
                       std::max<Int>(simd.panel_width, 32)};

  struct Buffers {
    Int input_pitch, product_pitch;
    float* inputs;    ///< (position, tile, depth)
    float* products;  ///< (position, tile, column), for one block of columns
    const float** input_rows;
    Int* product_rows;
    Int* outputs;  ///< (tile, m, m)
  };

  Buffers take_buffers(Scratch& scratch, Int tiles) const {
    const Int input_pitch = odd_lines(tiles * depth);
    const Int product_pitch = odd_lines(tiles * blocks.width);
    return {input_pitch,
            product_pitch,
            scratch.take<float>(n * n * input_pitch),
            scratch.take<float>(n * n * product_pitch),
            scratch.take<const float*>(tiles),
            scratch.take<Int>(tiles),
            scratch.take<Int>(tiles * m * m)};
  }

  Int scratch_bytes(const Dims& size) const {
    Scratch scratch;
    take_buffers(scratch, product(count(size)));
    return scratch.used();
  }

  bool fits(const Dims& size) const {
    // Beyond the cache's size a box still needs enough tiles to pay for fetching the weights.
    const Int fewest = (weights_size() * 4 > l2_bytes() ? 10 : 2) * simd.tile_rows;
    return product(count(size)) <= fewest || scratch_bytes(size) <= l2_bytes() * 3 / 4;
  }

  double cycles(const Dims& size, double share) const {
    return product_cycles(simd, product(count(size)), share * static_cast<double>(weights_size())) +
           transform_cycles(size, share);
  }

  /// A block's weights are (position, panel, depth, column), in the order in which they are read.
  void pack(const float* weights, Int block, float* packed) const {
    const Int group = block / blocks.per_group();
    const Int first = block % blocks.per_group() * blocks.width;
    const Int width = std::min(blocks.width, padded - first);
    packed += (group * padded + first) * depth * n * n;
    for (Int column = 0; column < width; column += simd.panel_width) {
      const Panel panel = panel_at(simd, first + column, blocks.outputs);
      for_each_slab([&](const DenseConv& part, Int row, float* taps) {
        pack_taps(part, group, panel, weights, taps);
        transforms.weights(taps, part.filter.inputs * panel.width,
                           packed + column * depth + row * panel.width, width * depth);
      });
    }
  }

  void run(Job<float> job) const {
    const Int tiles = product(count(job.box.out.size));
    const Buffers b = take_buffers(job.scratch, tiles);
    for (Int t = 0; t < tiles; ++t) {
      b.input_rows[t] = b.inputs + t * depth;
      b.product_rows[t] = t * blocks.width;
    }
    Int* next = b.outputs;
    for_each_tile(job.box.out.size, [&](const Dims& corner) {
      for_each_pixel(job.box.out, corner, m, [&](Int offset) { *next++ = offset; });
    });
    blocks.for_each_group(job.first_block, job.end_block, [&](Int group, Int first, Int columns) {
      transform_inputs(job, group, b.inputs, depth, b.input_pitch);
      for (Int column = first; column < first + columns; column += blocks.width) {
        const Int width = std::min(blocks.width, padded - column);
        const float* weights = job.weights + (group * padded + column) * depth * n * n;
        for (Int p = 0; p < n * n; ++p) {
          simd.gemm({.rows = tiles,
                     .columns = width,
                     .segments = 1,
                     .depth = depth,
                     .a = b.input_rows,
                     .a_offset = p * b.input_pitch,
                     .b = weights + p * width * depth,
                     .c = {b.products + p * b.product_pitch, b.product_rows}});
        }
        for (Int t = 0; t < tiles; ++t) {
          const simd::Output<float> y{job.y, b.outputs + t * m * m, job.epilogue};
          transforms.output(b.products + t * blocks.width, b.product_pitch,
                            std::min(blocks.width, blocks.outputs - column),
                            y.from_column(group * blocks.outputs + column));
        }
      }
    });
  }
};

}  // namespace

bool suits_winograd(const Slide& s) {
  return s.kernel[kHeight] == 3 && s.kernel[kWidth] == 3 && s.stride[kHeight] == 1 &&
         s.stride[kWidth] == 1 && s.kernel[kDepth] > 0;
}

bool dilation_fits_a_box(const Slide& s) {
  const Int phases = s.dilation[kHeight] * s.dilation[kWidth];
  return phases <= 4 || phases <= 16 * l2_bytes() / (256 * s.in.channels * s.kernel[kDepth]);
}

void require_winograd(const Conv& op, const Request& request, const Slide& slide) {
  if (!suits_winograd(slide) || product(slide.stride) != 1) {
    fail("algorithm winograd serves 3x3 kernels with stride 1, not {} with stride {}",
         op.sizes(request.node.inputs).kernel, op.window.stride);
  }
  if (request.dtype() != DType::float32)
    fail("algorithm winograd serves float32, not {}", request.dtype());
}

Method<float> winograd(const DenseConv& conv, int m) {
  const auto self = std::make_shared<const Winograd>(Winograd{{conv, m}});
  return {.algorithm = "winograd",
          .detail = self->detail(),
          .blocks = self->blocks,
          .workload = {.granule = self->granule(),
                       .fits = std::bind_front(&Winograd::fits, self),
                       .cycles = std::bind_front(&Winograd::cycles, self)},
          .staging = conv.slide.in.channels_adjacent() ? std::nullopt : std::optional(Staging{}),
          .packed_size = self->weights_size(),
          .pack = std::bind_front(&Winograd::pack, self),
          .scratch_bytes = std::bind_front(&Winograd::scratch_bytes, self),
          .run = std::bind_front(&Winograd::run, self)};
}

}  // namespace faltung::cpu
