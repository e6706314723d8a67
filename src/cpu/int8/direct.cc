// An integer GEMM whose rows are the output pixels, and whose segments are the taps.
#include <cstring>

#include "cpu/int8/algorithm.h"

namespace faltung::cpu {
namespace {

/// What the packing and the running of one convolution share.
struct DirectPlan {
  IntegerConv conv;
  simd::IntegerGemmConfig config;
  simd::ByteLoops loops = simd::byte_loops();
  ChannelBlocks blocks{conv.filter.groups, conv.filter.outputs, kSumColumns};
  Staging staging = Staging::compact(of_one_group(conv.geometry));
  /// Without dilation, a whole row of taps is one segment.
  Int run = staging.staged(conv.geometry).dilation[kWidth] == 1 ? conv.geometry.kernel[kWidth] : 1;
  Int segments = run > 0 ? conv.geometry.taps() / run : 0;
  /// The groups of terms in a segment. The last may reach past its end, where the weights are 0.
  Int depth = ceil_div(run * conv.filter.inputs, config.group());
  /// Bytes are multiplied as they are, and each column starts at -zero times the sum of its
  /// weights.
  bool keeps_zero = config.a != DType::int16;
  bool limits_pairs = config.needs_limited_pairs && segments > 0;
  Int column_bytes = segments * depth * config.group_bytes_of_b() + (keeps_zero ? 4 : 0);

  ConvGeometry of_one_group(ConvGeometry geometry) const {
    geometry.in.channels = conv.filter.inputs;
    return geometry;
  }

  Int block_offset(Int block) const {
    const Int group = block / blocks.per_group();
    const Int first = block % blocks.per_group() * blocks.width;
    return (group * round_up(blocks.outputs, config.lanes) + first) * column_bytes;
  }

  void pack(const void* weights, Int block, std::byte* packed) const {
    const Filter& f = conv.filter;
    const Int columns = blocks.columns(block);
    const Int start = f.offset + block / blocks.per_group() * f.group_stride +
                      block % blocks.per_group() * blocks.width * f.output_stride;
    std::vector<std::optional<Int>> terms;
    for_each_point(conv.geometry.kernel, [&](const Dims& tap) {
      for (Int i = 0; i < f.inputs; ++i)
        terms.emplace_back(start + dot(tap, f.tap_stride) + i * f.input_stride);
      if ((tap[kWidth] + 1) % run == 0) terms.resize(round_up(std::ssize(terms), config.group()));
    });
    std::array<std::uint32_t, kSumColumns> totals{};
    std::byte* to = packed + block_offset(block);
    const Int totals_bytes = keeps_zero ? 4 * round_up(columns, config.lanes) : 0;
    pack_integers(config, std::ssize(terms), columns, to + totals_bytes, [&](Int k, Int column) {
      const int weight = terms[k] ? conv.weight(weights, *terms[k] + column * f.output_stride) : 0;
      totals[column] += weight;
      return weight;
    });
    std::memcpy(to, totals.data(), totals_bytes);
  }

  struct Buffers {
    std::uint8_t* bytes;
    std::int16_t* words;
    Int *rows, *shifts;
    std::int32_t *start, *sums;
    /// The list ends with an entry beyond the copy. For each cache line of the copy, the index has
    /// the first entry from there on.
    simd::Excess* excesses;
    std::int32_t* excess_index;
  };
  Buffers take(Scratch& scratch, const ConvGeometry& tile) const {
    const Int staged = segments > 0 ? staging.elements(tile) + config.group() : 0;
    return {scratch.take<std::uint8_t>(staged),
            scratch.take<std::int16_t>(keeps_zero ? 0 : staged),
            scratch.take<Int>(tile.out.pixels()),
            scratch.take<Int>(segments),
            scratch.take<std::int32_t>(kSumColumns),
            scratch.take<std::int32_t>(kSumRows * kSumColumns),
            scratch.take<simd::Excess>(limits_pairs ? staged / 4 + 1 : 0),
            scratch.take<std::int32_t>(limits_pairs ? staged / 64 + 1 : 0)};
  }

  bool reads_in_place(const ConvGeometry& tile) const {
    return config.a == DType::uint8 && !limits_pairs && tile.taps() == 1 && !tile.reads_padding() &&
           conv.filter.inputs % config.group() == 0;
  }

  /// Lists the rows and segments of A.
  void locate(const ConvGeometry& tile, const Buffers& buffers) const {
    ConvGeometry source = reads_in_place(tile) ? tile : staging.staged(tile);
    for (Int& stride : source.in.stride) stride *= item_size(config.a);
    list_offsets(source.in, source.out.size, source.stride, buffers.rows);
    if (segments == 0) return;
    source.kernel[kWidth] /= run;
    list_offsets(source.in, source.kernel, source.dilation, buffers.shifts);
  }

  void stage_limited(const ConvGeometry& tile, const std::uint8_t* x, std::uint8_t zero,
                     const Buffers& buffers) const {
    simd::Excess* end = buffers.excesses;
    for_each_staged_run(staging, tile, x, zero, buffers.bytes,
                        [&](const std::uint8_t* from, Int at, Int count) {
                          end = loops.limit_pairs(from, buffers.bytes + at, count, at, end);
                        });
    *end = {INT32_MAX, 0};
    if (end == buffers.excesses || tile.taps() == 1) return;
    const Int lines = ceil_div(staging.elements(tile), 64);
    std::int32_t entry = 0;
    for (Int line = 0; line < lines; ++line) {
      while (buffers.excesses[entry].at < 64 * line) ++entry;
      buffers.excess_index[line] = entry;
    }
  }

  /// What was taken off the inputs of each chunk of kSumRows rows. It is seldom much, but could be
  /// several times the input, so it is not reserved in the scratch.
  struct Extras {
    std::vector<simd::ExtraGroup> groups;
    std::vector<std::size_t> ends;

    std::span<const simd::ExtraGroup> of_chunk(std::size_t i) const {
      if (groups.empty()) return {};
      return std::span(groups).first(ends[i]).subspan(i > 0 ? ends[i - 1] : 0);
    }
  };
  Extras list_extras(const Buffers& buffers, Int pixels) const {
    Extras extras;
    if (!limits_pairs || buffers.excesses[0].at == INT32_MAX) return extras;
    if (conv.geometry.taps() == 1) {
      // The rows follow each other, and so do their excesses.
      const auto length = static_cast<std::int32_t>(4 * depth);
      const simd::Excess* excess = buffers.excesses;
      for (Int first = 0; first < pixels; first += kSumRows) {
        for (; excess->at < (first + kSumRows) * length; ++excess) {
          const auto at = static_cast<std::int32_t>(excess->at - first * length);
          extras.groups.push_back({at / length, at % length / 4, excess->bytes});
        }
        extras.ends.push_back(extras.groups.size());
      }
      return extras;
    }
    for (Int row = 0; row < pixels; ++row) {
      for (Int s = 0; s < segments; ++s) {
        const Int start = buffers.rows[row] + buffers.shifts[s];
        const simd::Excess* excess = buffers.excesses + buffers.excess_index[start >> 6];
        for (; excess->at < start + 4 * depth; ++excess) {
          if (excess->at < start) continue;
          extras.groups.push_back({static_cast<std::int32_t>(row % kSumRows),
                                   static_cast<std::int32_t>(s * depth + (excess->at - start) / 4),
                                   excess->bytes});
        }
      }
      if ((row + 1) % kSumRows == 0 || row + 1 == pixels)
        extras.ends.push_back(extras.groups.size());
    }
    return extras;
  }

  /// One group's A.
  const void* stage(const ConvGeometry& tile, const std::uint8_t* x, std::uint8_t zero,
                    const Buffers& buffers) const {
    if (segments == 0) return x;
    if (reads_in_place(tile)) return x + tile.spanned().offset;
    if (!keeps_zero) {
      stage_words(loops, staging, tile, x, zero, buffers.bytes, buffers.words);
      return buffers.words;
    }
    if (limits_pairs) {
      stage_limited(tile, x, zero, buffers);
      return buffers.bytes;
    }
    staging.copy(tile, x, zero, buffers.bytes);
    if (config.a == DType::int8) loops.flip_sign(buffers.bytes, staging.elements(tile));
    return buffers.bytes;
  }

  void multiply(const IntegerJob& job, Int block, const void* a, const Extras& extras,
                const Buffers& buffers) const {
    const Int columns = blocks.columns(block);
    const Int width = round_up(columns, config.lanes);
    const std::byte* b = job.weights + block_offset(block);
    const std::byte* next = b + width * column_bytes;
    if (keeps_zero) {
      const auto* totals = reinterpret_cast<const std::int32_t*>(std::exchange(b, b + 4 * width));
      const Int zero = job.zeros[0] - (config.a == DType::int8 ? 128 : 0);
      for (Int j = 0; j < width; ++j)
        buffers.start[j] = static_cast<std::int32_t>(-zero * totals[j]);
    }
    const Int pixels = job.output_tile.out.pixels();
    // The next block's weights are fetched a little with each row.
    const Int ahead = block + 1 < job.end_block && segments > 0
                          ? ceil_div(kSumColumns * column_bytes, pixels)
                          : 0;
    for (Int row = 0; row < pixels; row += kSumRows) {
      const Int rows = std::min(kSumRows, pixels - row);
      config.gemm({.row_count = rows,
                   .columns = width,
                   .segments = segments,
                   .depth = depth,
                   .a = static_cast<const std::byte*>(a),
                   .rows = buffers.rows + row,
                   .shifts = buffers.shifts,
                   .b = b,
                   .start = keeps_zero ? buffers.start : nullptr,
                   .sums = buffers.sums,
                   .pitch = width,
                   .ahead = next + row * ahead,
                   .ahead_bytes = rows * ahead,
                   .extras = extras.of_chunk(row / kSumRows)});
      job.store(conv, loops, block / blocks.per_group(), block % blocks.per_group() * blocks.width,
                columns, row, rows, buffers.sums, width);
    }
  }

  void operator()(IntegerJob job) const {
    const ConvGeometry tile = of_one_group(job.output_tile);
    const Buffers buffers = take(job.scratch, tile);
    locate(tile, buffers);
    const void* a = nullptr;
    Extras extras;
    for (Int block = job.first_block; block < job.end_block; ++block) {
      if (a == nullptr || block % blocks.per_group() == 0) {
        a = stage(tile, job.x + block / blocks.per_group() * conv.x_step, job.zeros[0], buffers);
        extras = list_extras(buffers, tile.out.pixels());
      }
      multiply(job, block, a, extras, buffers);
    }
  }

  /// The elements of one group's input that an output tile of this size reads.
  Int inputs_of(const Dims& size) const {
    return segments > 0 ? staging.elements(of_one_group(conv.geometry.output_tile({}, size))) : 0;
  }
};

}  // namespace

double integer_gemm_cycles(const simd::IntegerGemmConfig& config, Int rows, Int columns, Int depth,
                           double count) {
  const double bytes = static_cast<double>(config.group_bytes_of_b()) / config.cost;
  return config.cost * gemm_cycles(config, rows, columns, depth, count, std::lround(bytes));
}

IntegerAlgorithm integer_direct(const IntegerConv& conv, const simd::IntegerGemmConfig& config) {
  const auto plan = std::make_shared<const DirectPlan>(DirectPlan{conv, config});
  IntegerAlgorithm algorithm{
      .kind = Algorithm::direct, .detail = config.name, .blocks = plan->blocks};
  algorithm.packed_bytes = plan->block_offset(plan->blocks.count());
  algorithm.pack = std::bind_front(&DirectPlan::pack, plan);
  algorithm.run = std::bind_front(&DirectPlan::operator(), plan);
  algorithm.scratch_bytes = [plan](const Dims& size) {
    Scratch counter;
    plan->take(counter, plan->of_one_group(plan->conv.geometry.output_tile({}, size)));
    return counter.used();
  };
  // An output tile's input is read again for every block of weights, so it should stay in L2.
  algorithm.workload.fits = [plan](const Dims& size) {
    const bool is_cached = plan->inputs_of(size) * item_size(plan->config.a) <= l2_bytes() / 2;
    return product(size) <= (is_cached ? cost::kCopiedDirectPixels : kSumRows);
  };
  algorithm.workload.cycles = [plan](const Dims& size, double share) {
    const Filter& f = plan->conv.filter;
    const Int pixels = product(size);
    const double groups = share * static_cast<double>(f.groups);
    const Int vectors = pixels * ceil_div(f.outputs, plan->config.lanes);
    return integer_gemm_cycles(plan->config, pixels, f.outputs, plan->segments * (plan->depth + 1),
                               groups) +
           cost::kRequantize * groups * static_cast<double>(vectors) +
           cost::kStageByte * std::max(groups, 1.0) * static_cast<double>(plan->inputs_of(size));
  };
  return algorithm;
}

}  // namespace faltung::cpu
