// Winograd convolution, fused: a box's tiles are transformed, multiplied and transformed back while
// they are in the cache. Each of the n * n positions of a transformed tile is a GEMM of its own.
#include "cpu/conv/method.h"

namespace faltung::cpu {
namespace {

constexpr int kHeight = 2;
constexpr int kDepth = 1;
constexpr Int kLargestTile = 8;

/// Floats that fill an odd number of cache lines, so that runs this far apart use different sets.
Int odd_lines(Int floats) { return (ceil_div(floats, 16) | 1) * 16; }

class Winograd {
 public:
  Winograd(const DenseConv& conv, int m)
      : conv_(conv),
        m_(m),
        n_(m + 2),
        transforms_(simd::winograd(m)),
        blocks_{conv.filter.groups, conv.filter.outputs, std::max<Int>(simd_.panel_width, 32)},
        depth_(conv.slide.kernel[kDepth] * conv.filter.inputs),
        padded_(round_up(conv.filter.outputs, simd_.lanes)) {}

  const ChannelBlocks& blocks() const { return blocks_; }
  Int packed_size() const { return blocks_.groups * padded_ * depth_ * n_ * n_; }

  /// A block's weights are (position, panel, depth, column), in the order in which they are read.
  void pack(const float* weights, Int block, float* packed) const {
    const Int group = block / blocks_.per_group();
    const Int first = block % blocks_.per_group() * blocks_.width;
    const Int width = std::min(blocks_.width, padded_ - first);
    packed += (group * padded_ + first) * depth_ * n_ * n_;
    // A few input channels at a time, so that their 9 taps stay in L1.
    constexpr Int kInputs = 16;
    std::vector<float> taps(9 * kInputs * simd_.panel_width);
    for (Int column = 0; column < width; column += simd_.panel_width) {
      const Panel panel = panel_at(simd_, first + column, blocks_.outputs);
      for (Int row = 0; row < depth_;) {
        DenseConv part = conv_;
        const Int input = row % conv_.filter.inputs;
        part.slide.kernel[kDepth] = 1;
        part.filter.inputs = std::min(kInputs, conv_.filter.inputs - input);
        part.filter.offset += row / conv_.filter.inputs * part.filter.tap_stride[kDepth] +
                              input * part.filter.input_stride;
        pack_taps(part, group, panel, weights, taps.data());
        transforms_.weights(taps.data(), part.filter.inputs * panel.width,
                            packed + column * depth_ + row * panel.width, width * depth_);
        row += part.filter.inputs;
      }
    }
  }

  Int scratch_bytes(const Dims& size) const {
    Scratch scratch;
    take_buffers(scratch, product(tiles_in(size)));
    return scratch.used();
  }

  bool fits(const Dims& size) const {
    // Beyond the cache's size a box still needs enough tiles to pay for fetching the weights.
    const Int tiles = product(tiles_in(size));
    const Int fewest = packed_size() * 4 > l2_bytes() ? 10 * simd_.tile_rows : 2 * simd_.tile_rows;
    return tiles <= fewest || scratch_bytes(size) <= l2_bytes() * 3 / 4;
  }

  double cycles(const Dims& size, double share) const {
    const Int tiles = product(tiles_in(size));
    const auto values = static_cast<double>(tiles * n_ * n_ * blocks_.groups);
    // Per vector of a transformed tile: the transforms, and the stores at the end of the products.
    const double in =
        static_cast<double>(simd_.steps(conv_.filter.inputs) * conv_.slide.kernel[kDepth]) *
        (3 + 0.5 * m_);
    const double out = static_cast<double>(simd_.steps(blocks_.outputs)) * (4 + 0.5 * m_);
    return product_cycles(simd_, tiles, share * static_cast<double>(packed_size())) +
           values * (2 + in + share * out);
  }

  void run(Job<float> job) const {
    const Dims counts = tiles_in(job.box.out.size);
    const Int tiles = product(counts);
    const Buffers b = take_buffers(job.scratch, tiles);
    for (Int t = 0; t < tiles; ++t) {
      b.input_rows[t] = b.inputs + t * depth_;
      b.product_rows[t] = t * blocks_.width;
    }
    list_outputs(job.box, counts, b.outputs);
    blocks_.for_each_group(job.first_block, job.end_block, [&](Int group, Int first, Int columns) {
      transform_inputs(job, counts, group, b);
      for (Int column = first; column < first + columns; column += blocks_.width) {
        const Int width = std::min(blocks_.width, padded_ - column);
        const float* weights = job.weights + (group * padded_ + column) * depth_ * n_ * n_;
        for (Int p = 0; p < n_ * n_; ++p) {
          simd_.gemm({.rows = tiles,
                      .columns = width,
                      .segments = 1,
                      .depth = depth_,
                      .a = b.input_rows,
                      .a_offset = p * b.input_pitch,
                      .b = weights + p * width * depth_,
                      .c = {b.products + p * b.product_pitch, b.product_rows}});
        }
        for (Int t = 0; t < tiles; ++t) {
          const simd::Output<float> y{job.y, b.outputs + t * m_ * m_, job.epilogue};
          transforms_.output(b.products + t * blocks_.width, b.product_pitch,
                             std::min(blocks_.width, blocks_.outputs - column),
                             y.from_column(group * blocks_.outputs + column));
        }
      }
    });
  }

 private:
  struct Buffers {
    Int input_pitch, product_pitch;
    float* inputs;    ///< (position, tile, depth)
    float* products;  ///< (position, tile, column), for one block of columns
    const float** input_rows;
    Int* product_rows;
    Int* outputs;  ///< (tile, m, m)
  };

  Buffers take_buffers(Scratch& scratch, Int tiles) const {
    const Int input_pitch = odd_lines(tiles * depth_);
    const Int product_pitch = odd_lines(tiles * blocks_.width);
    return {input_pitch,
            product_pitch,
            scratch.take<float>(n_ * n_ * input_pitch),
            scratch.take<float>(n_ * n_ * product_pitch),
            scratch.take<const float*>(tiles),
            scratch.take<Int>(tiles),
            scratch.take<Int>(tiles * m_ * m_)};
  }

  // With a dilation of d, a tile's pixels are d apart, and d tiles interleave over m * d pixels.
  Dims tiles_in(Dims size) const {
    for (const int axis : {kHeight, kWidth}) {
      const Int d = conv_.slide.dilation[axis];
      size[axis] = size[axis] / (m_ * d) * d + std::min(d, size[axis] % (m_ * d));
    }
    return size;
  }

  Dims first_output(Dims tile) const {
    for (const int axis : {kHeight, kWidth}) {
      const Int d = conv_.slide.dilation[axis];
      tile[axis] = tile[axis] / d * m_ * d + tile[axis] % d;
    }
    return tile;
  }

  /// Calls f(offset) for the side x side pixels from `corner` on, with -1 for those off the grid.
  template <class F>
  void for_each_pixel(const Grid& grid, const Dims& corner, Int side, const F& f) const {
    const auto offset = [&](int axis, Int i) {
      const Int position = corner[axis] + i * conv_.slide.dilation[axis];
      return position >= 0 && position < grid.size[axis] ? position * grid.stride[axis] : -1;
    };
    std::array<Int, kLargestTile> columns{};
    for (Int j = 0; j < side; ++j) columns[j] = offset(kWidth, j);
    const Int plane = offset(kDepth, 0);
    const Int start = grid.offset + corner[0] * grid.stride[0] + plane;
    for (Int i = 0; i < side; ++i) {
      const Int row = plane < 0 ? -1 : offset(kHeight, i);
      for (Int j = 0; j < side; ++j) f(row < 0 || columns[j] < 0 ? -1 : start + row + columns[j]);
    }
  }

  void list_outputs(const Slide& box, const Dims& counts, Int* outputs) const {
    for_each_point(counts, [&](const Dims& tile) {
      for_each_pixel(box.out, first_output(tile), m_, [&](Int offset) { *outputs++ = offset; });
    });
  }

  void transform_inputs(const Job<float>& job, const Dims& counts, Int group,
                        const Buffers& b) const {
    const Slide& box = job.box;
    const Int channels = conv_.filter.inputs;
    float* to = b.inputs;
    for_each_point(counts, [&](const Dims& tile) {
      Dims corner = first_output(tile);
      for (int axis = 0; axis <= kWidth; ++axis)
        corner[axis] = corner[axis] * box.stride[axis] - box.before[axis];
      for (Int plane = 0; plane < box.kernel[kDepth];
           ++plane, corner[kDepth] += box.dilation[kDepth]) {
        const float* pixels[kLargestTile * kLargestTile];
        const float** next = pixels;
        for_each_pixel(box.in, corner, n_,
                       [&](Int offset) { *next++ = offset < 0 ? job.padding : job.x + offset; });
        transforms_.input(pixels, group * channels, channels, to, b.input_pitch);
        to += channels;
      }
    });
  }

  DenseConv conv_;
  int m_;
  Int n_;
  simd::Products<float> simd_ = simd::products<float>();
  simd::Winograd transforms_;
  ChannelBlocks blocks_;
  Int depth_, padded_;
};

}  // namespace

bool suits_winograd(const Slide& s) {
  return s.kernel[kHeight] == 3 && s.kernel[kWidth] == 3 && s.stride[kHeight] == 1 &&
         s.stride[kWidth] == 1 && s.kernel[kDepth] > 0;
}

Method<float> winograd(const DenseConv& conv, int m) {
  const auto self = std::make_shared<const Winograd>(conv, m);
  const Dims& dilation = conv.slide.dilation;
  return {.algorithm = "winograd",
          .detail = text("F({0}x{0},3x3)", m),
          .blocks = self->blocks(),
          .workload = {.granule = {1, 1, m * dilation[kHeight], m * dilation[kWidth]},
                       .fits = std::bind_front(&Winograd::fits, self),
                       .cycles = std::bind_front(&Winograd::cycles, self)},
          .staging = conv.slide.in.channels_adjacent() ? std::nullopt : std::optional(Staging{}),
          .packed_size = self->packed_size(),
          .pack = std::bind_front(&Winograd::pack, self),
          .scratch_bytes = std::bind_front(&Winograd::scratch_bytes, self),
          .run = std::bind_front(&Winograd::run, self)};
}

}  // namespace faltung::cpu
