// Winograd and FFT convolution, fused: an output tile's tiles are transformed, multiplied and
// transformed back while they are in the cache. Each position of a transformed tile is a GEMM of
// its own.
#include <cmath>

#include "cpu/conv/prefetcher.h"
#include "cpu/conv/tiles.h"

namespace faltung::cpu {
namespace {

/// A block's weights are (position, panel, depth, column), in the order in which they are read. In
/// float16, a scale for each output channel follows them all.
struct WinogradOrFft : Tiles {
  bool packs_late = false;
  ChannelBlocks blocks{conv.filter.groups, conv.filter.outputs,
                       std::min(std::max<Int>(simd.panel_width, 32), padded)};
  bool halves = transform.algorithm == Algorithm::winograd_fp16;
  simd::GemmConfig<float, Half> half = simd::gemm_config<float, Half>();

  Int stored_size() const { return halves ? ceil_div(weights_size(), 2) : weights_size(); }
  Int packed_size() const { return stored_size() + (halves ? conv.filter.groups * padded : 0); }

  struct Buffers {
    TileWork work;
    Int input_pitch, product_pitch;
    float* inputs;    ///< (position, tile, channel)
    float* products;  ///< (position, tile, column), for one block of columns
    const float** input_rows;
    Int* product_rows;
    Int* outputs;    ///< (tile, pixel)
    float* weights;  ///< one block, if it is packed late
  };

  Buffers take_buffers(Scratch& scratch, const Inputs& in) const {
    const Int input_pitch = odd_lines(in.count * conv.filter.inputs);
    const Int product_pitch = odd_lines(in.tiles * blocks.width);
    return {TileWork(transform, scratch),
            input_pitch,
            product_pitch,
            scratch.take<float>(positions * input_pitch),
            scratch.take<float>(positions * product_pitch),
            scratch.take<const float*>(planes * in.tiles),
            scratch.take<Int>(in.tiles),
            scratch.take<Int>(in.tiles * tile_outputs),
            scratch.take<float>(packs_late ? positions * depth * blocks.width : 0)};
  }

  Int scratch_bytes(const Dims& size) const {
    Scratch scratch;
    take_buffers(scratch, inputs(size));
    return scratch.used();
  }

  bool fits(const Dims& size) const {
    if (packs_late) return scratch_bytes(size) <= cost::kLatePackOverflow * l2_bytes();
    const bool streams = bytes_for<float>(weights_size()) > l2_bytes();
    const Int fewest =
        (streams ? cost::kTilesForStreamedWeights : cost::kTilesForCachedWeights) * simd.tile_rows;
    const Int bytes = scratch_bytes(size);
    return bytes <=
           (product(count(size)) <= fewest ? cost::kTransformOverflow * l2_bytes() : l2_bytes());
  }

  double cycles(const Dims& size, double share) const {
    const Int products = positions * conv.filter.groups;
    const double beyond_cache = scratch_bytes(size) > l2_bytes() ? cost::kBeyondCache : 1;
    const Int weight_bytes = halves ? sizeof(Half) : sizeof(float);
    return gemm_cycles(simd, product(count(size)), blocks.outputs, depth,
                       share * static_cast<double>(products), packs_late ? 0 : weight_bytes) +
           beyond_cache * transform_cycles(size, share) +
           (packs_late ? cost::kLatePack * share * static_cast<double>(weights_size()) : 0);
  }

  void pack(const float* weights, Int block, float* packed) const {
    const Int group = block / blocks.per_group();
    const Int first = block % blocks.per_group() * blocks.width;
    pack_at(weights, group, first, packed, (group * padded + first) * depth * positions);
  }

  /// Packs the block that starts at column `first`, from element `start` on.
  void pack_at(const float* weights, Int group, Int first, float* packed, Int start) const {
    const Int width = std::min(blocks.width, padded - first);
    for (Int column = 0; column < width; column += simd.panel_width) {
      const Panel panel = panel_at(simd, first + column, blocks.outputs);
      // The scales must be known first, so a panel of halves takes a detour.
      const Int size = depth * panel.width;
      std::vector<float> exact(halves ? positions * size : 0);
      float* to = halves ? exact.data() : packed + start + column * depth;
      transform_weights(conv, weights, group, panel, [&](Int term, const auto& into) {
        into(to + term * panel.width, halves ? size : width * depth);
      });
      if (!halves) continue;
      float* scales = packed + stored_size() + group * padded + panel.first;
      choose_scales(exact, {scales, scales + panel.width});
      for (Int p = 0; p < positions; ++p) {
        half.pack(to + p * size, scales,
                  reinterpret_cast<Half*>(packed) + start + (p * width + column) * depth, depth,
                  panel.width);
      }
    }
  }

  /// Powers of two that bring each column's largest value to the top of float16's range. Not every
  /// target can store an Inf or a NaN, so such a column gets a scale of NaN.
  static void choose_scales(const std::vector<float>& matrix, std::span<float> scales) {
    std::ranges::fill(scales, 0x1p-100F);
    for (auto value = matrix.begin(); value != matrix.end();) {
      for (float& largest : scales) {
        const float size = std::abs(*value++);
        largest = std::isnan(size) ? INFINITY : std::max(largest, size);
      }
    }
    for (float& scale : scales)
      scale = std::isinf(scale) ? NAN : std::ldexp(1.0F, std::ilogb(scale) - 14);
  }

  template <class B>
  void multiply(void (*gemm)(const simd::Gemm<float, B>&), const Buffers& b, Int tiles, Int width,
                const B* weights, const float* scales, std::span<Prefetcher> ahead) const {
    for (Int p = 0; p < positions; ++p) {
      for (Prefetcher& each : ahead) each.step();
      gemm({.rows = tiles,
            .columns = width,
            .segments = planes,
            .depth = conv.filter.inputs,
            .a = b.input_rows,
            .a_offset = p * b.input_pitch,
            .b = weights + p * width * depth,
            .c = {b.products + p * b.product_pitch, b.product_rows},
            .scales = scales});
    }
  }

  void run(Job<float> job) const {
    const Inputs in = inputs(job.output_tile.out.size);
    const Int channels = conv.filter.inputs;
    Buffers b = take_buffers(job.scratch, in);
    Int t = 0;
    for_each_tile(job.output_tile.out.size, [&](const Dims& corner) {
      for (Int plane = 0; plane < planes; ++plane)
        b.input_rows[plane * in.tiles + t] = b.inputs + (plane * in.tap_step + t) * channels;
      b.product_rows[t] = t * blocks.width;
      list_outputs(job.output_tile.out, corner, b.outputs + t++ * tile_outputs);
    });
    // The transforms would wait for memory, which the products leave idle.
    std::array ahead = {
        Prefetcher(job.y, job.output_tile.out, positions),
        Prefetcher(job.epilogue.addend != job.y ? job.epilogue.addend : nullptr,
                   job.output_tile.out, positions),
        Prefetcher(job.next_x, job.next, positions * (job.end_block - job.first_block))};
    blocks.for_each_group(job.first_block, job.end_block, [&](Int group, Int first, Int columns) {
      transform_inputs(job, b.work, group, b.inputs, channels, b.input_pitch);
      for (Int column = first; column < first + columns; column += blocks.width) {
        const Int width = std::min(blocks.width, padded - column);
        const Int start = (group * padded + column) * depth * positions;
        if (halves) {
          multiply(half.gemm, b, in.tiles, width,
                   reinterpret_cast<const Half*>(job.weights) + start,
                   job.weights + stored_size() + group * padded + column, ahead);
        } else if (packs_late) {
          pack_at(job.weights, group, column, b.weights, 0);
          multiply(simd.gemm, b, in.tiles, width, b.weights, nullptr, ahead);
        } else {
          multiply(simd.gemm, b, in.tiles, width, job.weights + start, nullptr, ahead);
        }
        for (Int i = 0; i < in.tiles; ++i) {
          const simd::Output<float> y{job.y, b.outputs + i * tile_outputs, job.epilogue};
          transform.kernels.output(b.work.shape(), b.products + i * blocks.width, b.product_pitch,
                                   std::min(blocks.width, blocks.outputs - column),
                                   y.from_column(group * blocks.outputs + column));
        }
      }
    });
  }
};

/// For a depthwise convolution, whose weights are (block, position, channel).
struct TiledChannels : Tiles {
  ChannelBlocks blocks{1, conv.filter.groups, simd.lanes};
  Int block_size = positions * blocks.width;
  simd::Loop multiply = map_loop(Scalar::multiply, DType::float32);

  Int packed_size() const { return blocks.count() * block_size; }

  Int scratch_bytes(const Dims& /*size*/) const {
    Scratch scratch;
    const TileWork work(transform, scratch);
    scratch.take<float>(block_size);
    scratch.take<Int>(tile_outputs);
    return scratch.used();
  }

  bool fits(const Dims& size) const { return product(count(size)) <= cost::kChannelTiles; }

  double cycles(const Dims& size, double share) const {
    return transform_cycles(size, share) +
           share * static_cast<double>(
                       (cost::kChannelPosition * product(count(size)) + cost::kChannelWeights) *
                       positions * blocks.count());
  }

  void pack(const float* weights, Int block, float* packed) const {
    const Panel panel{block * blocks.width, blocks.columns(block), blocks.width};
    transform_weights(side_by_side(conv), weights, 0, panel, [&](Int /*term*/, const auto& into) {
      into(packed + block * block_size, blocks.width);
    });
  }

  void run(Job<float> job) const {
    TileWork work(transform, job.scratch);
    auto* values = job.scratch.take<float>(block_size);
    Int* outputs = job.scratch.take<Int>(tile_outputs);
    for (Int block = job.first_block; block < job.end_block; ++block) {
      const Int first = block * blocks.width;
      if (blocks.columns(block) < blocks.width) std::fill_n(values, block_size, 0.0F);
      for_each_tile(job.output_tile.out.size, [&](const Dims& corner) {
        Dims source = corner;
        source[kDepth] *= job.output_tile.stride[kDepth];
        transform_input(job, work, source, first, blocks.columns(block), values, blocks.width);
        multiply(values, job.weights + block * block_size, nullptr, values, block_size);
        list_outputs(job.output_tile.out, corner, outputs);
        transform.kernels.output(
            work.shape(), values, blocks.width, blocks.columns(block),
            simd::Output<float>{job.y, outputs, job.epilogue}.from_column(first));
      });
    }
  }
};

template <class Kind>
ConvAlgorithm<float> algorithm_of(const Kind& tiles) {
  const auto self = std::make_shared<const Kind>(tiles);
  return {.kind = tiles.transform.algorithm,
          .detail = tiles.transform.detail,
          .blocks = self->blocks,
          .workload = {.granule = tiles.granule(),
                       .fits = std::bind_front(&Kind::fits, self),
                       .cycles = std::bind_front(&Kind::cycles, self)},
          .staging = tiles.staging(),
          .packed_size = self->packed_size(),
          .pack = std::bind_front(&Kind::pack, self),
          .scratch_bytes = std::bind_front(&Kind::scratch_bytes, self),
          .run = std::bind_front(&Kind::run, self)};
}

}  // namespace

ConvAlgorithm<float> winograd_or_fft(const DenseConv& conv, const Transform& transform,
                                     bool packs_late) {
  const Tiles tiles{conv, transform};
  if (tiles.channelwise()) return algorithm_of(TiledChannels{tiles});
  ConvAlgorithm<float> algorithm = algorithm_of(WinogradOrFft{tiles, packs_late});
  if (packs_late) {
    algorithm.detail += ", packed late";
    algorithm.packed_size = 0;
    algorithm.pack = nullptr;
  }
  return algorithm;
}

}  // namespace faltung::cpu
