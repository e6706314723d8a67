// Winograd's algorithm on int16, for 3x3 filters. Each position of a transformed tile takes one
// GEMM over the channels, and in 3-D also over the filter's planes.
#include "cpu/int8/algorithm.h"

namespace faltung::cpu {
namespace {

struct WinogradPlan {
  IntegerConv conv;
  simd::IntegerGemmConfig config;
  Int m;
  simd::IntegerWinograd transforms = simd::integer_winograd(m);
  simd::ByteLoops loops = simd::byte_loops();
  ChannelBlocks blocks{conv.filter.groups, conv.filter.outputs, config.panel_width};
  Int positions = (m + 2) * (m + 2);
  Int depth = ceil_div(conv.filter.inputs, 2);
  Int planes = conv.geometry.kernel[kDepth];

  Dims tiles_of(const Dims& size) const {
    return {size[0], size[kDepth], ceil_div(size[kHeight], m), ceil_div(size[kWidth], m)};
  }

  /// The tiles of the input, which has more planes.
  Dims input_tiles_of(Dims size) const {
    size[kDepth] += planes - 1;
    return tiles_of(size);
  }

  /// One group's problem, grown to whole tiles.
  ConvGeometry whole(ConvGeometry tile) const {
    tile.in.channels = conv.filter.inputs;
    for (const int axis : {kHeight, kWidth}) tile.out.size[axis] = round_up(tile.out.size[axis], m);
    return tile;
  }

  Int block_offset(Int block) const {
    const Int group = block / blocks.per_group();
    const Int first = block % blocks.per_group() * blocks.width;
    return (group * round_up(blocks.outputs, config.lanes) + first) * positions * planes * depth *
           4;
  }

  void pack(const void* weights, Int block, std::byte* packed) const {
    const Filter& f = conv.filter;
    const Int columns = blocks.columns(block);
    const Int row_of_pairs = round_up(columns, config.lanes) * 2;
    const Int matrix = planes * depth * row_of_pairs;
    const Int start = f.offset + block / blocks.per_group() * f.group_stride +
                      block % blocks.per_group() * blocks.width * f.output_stride;
    auto* to = reinterpret_cast<std::int16_t*>(packed + block_offset(block));
    std::fill_n(to, positions * matrix, 0);
    const auto times = [](const std::array<int, 3>& a, const std::array<int, 3>& b) {
      return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
    };
    for (Int term = 0; term < planes * f.inputs; ++term) {
      const Int plane = term / f.inputs;
      const Int k = term % f.inputs;
      for (Int column = 0; column < columns; ++column) {
        // By columns of the filter.
        std::array<std::array<int, 3>, 3> w{};
        const Int filter = start + k * f.input_stride + column * f.output_stride;
        for (Int t = 0; t < 9; ++t)
          w[t % 3][t / 3] =
              conv.weight(weights, filter + dot({0, plane, t / 3, t % 3}, f.tap_stride));
        std::int16_t* at = to + (plane * depth + k / 2) * row_of_pairs + 2 * column + k % 2;
        for (const std::array<int, 3>& down : transforms.g) {
          const std::array<int, 3> row = {times(down, w[0]), times(down, w[1]), times(down, w[2])};
          for (const std::array<int, 3>& across : transforms.g)
            *std::exchange(at, at + matrix) = static_cast<std::int16_t>(times(row, across));
        }
      }
    }
  }

  struct Buffers {
    /// The elements from one position to the next.
    Int input_pitch, product_pitch;
    std::uint8_t* bytes;
    std::int16_t *words, *inputs;
    Int *rows, *shifts;
    std::int32_t *products, *sums;
  };
  Buffers take(Scratch& scratch, const ConvGeometry& tile) const {
    const Int tiles = product(tiles_of(tile.out.size));
    const Int staged = Staging().elements(tile);
    const Int input_pitch = 2 * odd_lines(product(input_tiles_of(tile.out.size)) * depth);
    const Int product_pitch = odd_lines(tiles * blocks.width);
    return {input_pitch,
            product_pitch,
            scratch.take<std::uint8_t>(staged),
            scratch.take<std::int16_t>(staged),
            scratch.take<std::int16_t>(positions * input_pitch),
            scratch.take<Int>(tiles),
            scratch.take<Int>(planes),
            scratch.take<std::int32_t>(positions * product_pitch),
            scratch.take<std::int32_t>(m * tile.out.size[kWidth] * blocks.width)};
  }

  void transform_inputs(const ConvGeometry& tile, const std::uint8_t* x, std::uint8_t zero,
                        const Buffers& buffers) const {
    stage_words(loops, {}, tile, x, zero, buffers.bytes, buffers.words);
    const Grid staged = Staging().staged(tile).in;
    std::int16_t* to = buffers.inputs;
    for_each_point(input_tiles_of(tile.out.size), [&](const Dims& t) {
      const Int corner = staged.at({t[0], t[kDepth], t[kHeight] * m, t[kWidth] * m});
      transforms.input(buffers.words + corner, staged.stride[kHeight], staged.channels,
                       std::exchange(to, to + 2 * depth), buffers.input_pitch);
    });
  }

  void multiply(const IntegerJob& job, Int block, const Buffers& buffers) const {
    const Dims& size = job.output_tile.out.size;
    const Dims tiles = tiles_of(size);
    const Int width = round_up(blocks.columns(block), config.lanes);
    const Int matrix_bytes = 4 * width * planes * depth;
    for (Int p = 0; p < positions; ++p) {
      const std::byte* b = job.weights + block_offset(block) + p * matrix_bytes;
      config.gemm(
          {.row_count = product(tiles),
           .columns = width,
           .segments = planes,
           .depth = depth,
           .a = reinterpret_cast<const std::byte*>(buffers.inputs + p * buffers.input_pitch),
           .rows = buffers.rows,
           .shifts = buffers.shifts,
           .b = b,
           .start = nullptr,
           .sums = buffers.products + p * buffers.product_pitch,
           .pitch = width,
           .ahead = b + std::max<Int>(matrix_bytes, 4096),
           .ahead_bytes = matrix_bytes});
    }
    const Int row_pitch = tiles[kWidth] * m * width;
    const std::int32_t* from = buffers.products;
    Int pixel = 0;
    for_each_row(tiles, [&](const Dims& t) {
      for (Int i = 0; i < tiles[kWidth]; ++i, from += width)
        transforms.output(from, buffers.product_pitch, width, buffers.sums + i * m * width,
                          row_pitch);
      for (Int i = 0; i < std::min(m, size[kHeight] - t[kHeight] * m); ++i, pixel += size[kWidth]) {
        job.store(conv, loops, block / blocks.per_group(),
                  block % blocks.per_group() * blocks.width, blocks.columns(block), pixel,
                  size[kWidth], buffers.sums + i * row_pitch, width);
      }
    });
  }

  void operator()(IntegerJob job) const {
    const ConvGeometry tile = whole(job.output_tile);
    const Buffers buffers = take(job.scratch, tile);
    const Grid transformed = Grid::compact(input_tiles_of(tile.out.size), 4 * depth);
    list_offsets(transformed, tiles_of(tile.out.size), {1, 1, 1, 1}, buffers.rows);
    list_offsets(transformed, {1, planes, 1, 1}, {1, 1, 1, 1}, buffers.shifts);
    for (Int block = job.first_block; block < job.end_block; ++block) {
      if (block == job.first_block || block % blocks.per_group() == 0)
        transform_inputs(tile, job.x + block / blocks.per_group() * conv.x_step, job.zeros[0],
                         buffers);
      multiply(job, block, buffers);
    }
  }

  Int scratch_bytes(const Dims& size) const {
    Scratch counter;
    take(counter, whole(conv.geometry.output_tile({}, size)));
    return counter.used();
  }
};

}  // namespace

bool suits_integer_winograd(const IntegerConv& conv) {
  const ConvGeometry& g = conv.geometry;
  constexpr Dims kOnes{1, 1, 1, 1};
  return g.kernel[kDepth] > 0 && g.kernel[kHeight] == 3 && g.kernel[kWidth] == 3 &&
         g.stride == kOnes && g.dilation == kOnes && conv.weight_type == DType::int8 &&
         g.taps() * conv.filter.inputs * 255 * 128 < simd::IntegerWinograd::kSumLimit;
}

IntegerAlgorithm integer_winograd(const IntegerConv& conv, const simd::IntegerGemmConfig& config,
                                  Int m) {
  const auto plan = std::make_shared<const WinogradPlan>(WinogradPlan{conv, config, m});
  IntegerAlgorithm algorithm{.kind = Algorithm::winograd,
                             .detail = text("F({0}x{0}), {1}", m, config.name),
                             .blocks = plan->blocks};
  algorithm.packed_bytes = plan->block_offset(plan->blocks.count());
  algorithm.pack = std::bind_front(&WinogradPlan::pack, plan);
  algorithm.run = std::bind_front(&WinogradPlan::operator(), plan);
  algorithm.scratch_bytes = std::bind_front(&WinogradPlan::scratch_bytes, plan);
  algorithm.workload.granule = {1, 1, m, m};
  // Weights that come from memory need enough tiles to share them, even if those overflow L2.
  const bool streams = algorithm.packed_bytes > l2_bytes() / 2;
  const Int enough =
      config.tile_rows * (streams ? cost::kTilesForStreamedWeights : cost::kTilesForCachedWeights);
  algorithm.workload.fits = [=](const Dims& size) {
    return product(plan->tiles_of(size)) <= enough || plan->scratch_bytes(size) <= l2_bytes() / 2;
  };
  algorithm.workload.cycles = [plan](const Dims& size, double share) {
    const Filter& f = plan->conv.filter;
    const Int tiles = product(plan->tiles_of(size));
    const double groups = share * static_cast<double>(f.groups);
    const auto positions = static_cast<double>(plan->positions);
    const auto inputs = static_cast<double>(product(plan->input_tiles_of(size)) *
                                            loop_steps(plan->depth, plan->config.lanes));
    const auto outputs = static_cast<double>(tiles * ceil_div(f.outputs, plan->config.lanes));
    // The whole layer's weights decide how many come from memory, not this task's share of them.
    return share * integer_gemm_cycles(plan->config, tiles, f.outputs,
                                       plan->planes * (plan->depth + cost::kIntegerSegment),
                                       static_cast<double>(f.groups) * positions) +
           std::max(groups, 1.0) * inputs * positions * cost::kIntegerInput +
           groups * outputs *
               (positions * cost::kIntegerOutput +
                static_cast<double>(plan->m * plan->m) * cost::kRequantize);
  };
  return algorithm;
}

}  // namespace faltung::cpu
