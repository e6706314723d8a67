// A depthwise convolution has no channels to sum over, so the instructions' pairs of terms are
// neighbouring taps instead. Each pixel is first copied side by side with its neighbour.
#include "cpu/int8/algorithm.h"

namespace faltung::cpu {
namespace {

struct DepthwisePlan {
  IntegerConv conv;
  simd::IntegerGemmConfig config;
  simd::ByteLoops loops = simd::byte_loops();
  ChannelBlocks blocks{1, conv.filter.groups, config.panel_width*(config.panel_width < 32 ? 2 : 1)};
  Staging staging = Staging::compact(of_one_block(conv.geometry));
  /// At an even stride, no pair starts at an odd pixel.
  Int step = staging.staged(conv.geometry).stride[kWidth] % 2 == 0 ? 2 : 1;
  Int pairs = paired(conv.geometry).taps();

  ConvGeometry of_one_block(ConvGeometry geometry) const {
    geometry.in.channels = blocks.width;
    return geometry;
  }

  /// The output tile's problem, reading the pairs. Its strides are in bytes.
  ConvGeometry paired(const ConvGeometry& tile) const {
    ConvGeometry g = staging.staged(tile);
    g.kernel[kWidth] = ceil_div(g.kernel[kWidth], 2);
    g.stride[kWidth] /= step;
    g.dilation[kWidth] *= 2 / step;
    g.in.size[kWidth] = (g.out.size[kWidth] - 1) * g.stride[kWidth] + g.span(kWidth);
    g.in = Grid::compact(g.in.size, 4 * blocks.width);
    return g;
  }

  Int block_offset(Int block) const { return 4 * block * blocks.width * pairs; }

  void pack(const void* weights, Int block, std::byte* packed) const {
    const Filter& f = conv.filter;
    std::vector<std::optional<Int>> taps;
    for_each_point(conv.geometry.kernel, [&](const Dims& tap) {
      taps.emplace_back(f.offset + block * blocks.width * f.group_stride + dot(tap, f.tap_stride));
      if (tap[kWidth] + 1 == conv.geometry.kernel[kWidth])
        taps.resize(round_up(std::ssize(taps), 2));
    });
    pack_integers(config, std::ssize(taps), blocks.columns(block), packed + block_offset(block),
                  [&](Int k, Int channel) {
                    return taps[k] ? conv.weight(weights, *taps[k] + channel * f.group_stride) : 0;
                  });
  }

  struct Buffers {
    const std::uint8_t **pixels, **sources;
    std::int16_t* words;
    Int *rows, *shifts;
    std::int32_t* sums;
  };
  Buffers take(Scratch& scratch, const ConvGeometry& tile) const {
    const Int count = paired(tile).in.pixels();
    return {scratch.take<const std::uint8_t*>(staging.staged(tile).in.pixels()),
            scratch.take<const std::uint8_t*>(2 * count),
            scratch.take<std::int16_t>(2 * count * blocks.width),
            scratch.take<Int>(tile.out.pixels()),
            scratch.take<Int>(pairs),
            scratch.take<std::int32_t>(kSumRows * blocks.width)};
  }

  /// Points at the two pixels of each pair.
  void list_sources(const IntegerJob& job, const Dims& size, const Buffers& buffers) const {
    const ConvGeometry staged = staging.staged(job.output_tile);
    staging.point(job.output_tile, staged.in.size, job.x, job.zeros, buffers.pixels);
    const Int width = staged.in.size[kWidth];
    const Int apart = staged.dilation[kWidth];
    const std::uint8_t** to = buffers.sources;
    const std::uint8_t* const* end = buffers.pixels + staged.in.pixels();
    for (const std::uint8_t* const* row = buffers.pixels; row != end; row += width) {
      for (Int i = 0; i < size[kWidth] * step; i += step) {
        *to++ = row[i];
        *to++ = i + apart < width ? row[i + apart] : job.zeros;
      }
    }
  }

  void operator()(IntegerJob job) const {
    const Buffers buffers = take(job.scratch, job.output_tile);
    const ConvGeometry g = paired(job.output_tile);
    list_sources(job, g.in.size, buffers);
    list_offsets(g.in, g.out.size, g.stride, buffers.rows);
    list_offsets(g.in, g.kernel, g.dilation, buffers.shifts);
    for (Int block = job.first_block; block < job.end_block; ++block) {
      const Int first = block * blocks.width;
      const Int columns = blocks.columns(block);
      loops.widen_pairs(buffers.sources, g.in.pixels(), first, columns, job.zeros, buffers.words,
                        2 * blocks.width);
      for (Int row = 0; row < g.out.pixels(); row += kSumRows) {
        const Int rows = std::min(kSumRows, g.out.pixels() - row);
        config.depthwise({.row_count = rows,
                          .columns = round_up(columns, config.lanes),
                          .segments = pairs,
                          .depth = 1,
                          .a = reinterpret_cast<const std::byte*>(buffers.words),
                          .rows = buffers.rows + row,
                          .shifts = buffers.shifts,
                          .b = job.weights + block_offset(block),
                          .start = nullptr,
                          .sums = buffers.sums,
                          .pitch = blocks.width});
        job.store(conv, loops, 0, first, columns, row, rows, buffers.sums, blocks.width);
      }
    }
  }

  Int pairs_of(const Dims& size) const {
    return paired(conv.geometry.output_tile({}, size)).in.pixels();
  }
};

}  // namespace

IntegerAlgorithm integer_depthwise(const IntegerConv& conv, const simd::IntegerGemmConfig& config) {
  const auto plan = std::make_shared<const DepthwisePlan>(DepthwisePlan{conv, config});
  IntegerAlgorithm algorithm{.kind = Algorithm::direct,
                             .detail = text("depthwise, {}", config.name),
                             .blocks = plan->blocks};
  algorithm.packed_bytes = plan->block_offset(plan->blocks.count());
  algorithm.pack = std::bind_front(&DepthwisePlan::pack, plan);
  algorithm.run = std::bind_front(&DepthwisePlan::operator(), plan);
  algorithm.scratch_bytes = [plan](const Dims& size) {
    Scratch counter;
    plan->take(counter, plan->conv.geometry.output_tile({}, size));
    return counter.used();
  };
  algorithm.workload.fits = [plan](const Dims& size) {
    return 4 * plan->pairs_of(size) * plan->blocks.width <= cost::kPairBytes;
  };
  algorithm.workload.cycles = [plan](const Dims& size, double share) {
    const double channels = share * static_cast<double>(plan->conv.filter.groups);
    const double each = plan->config.cost / cost::kFmaUnits * static_cast<double>(plan->pairs);
    const double vectors = channels / static_cast<double>(plan->config.lanes);
    return static_cast<double>(product(size)) * vectors * (each + cost::kRequantize) +
           static_cast<double>(plan->pairs_of(size)) *
               (cost::kStagePair * channels + 3 * cost::kPointer);
  };
  return algorithm;
}

}  // namespace faltung::cpu
