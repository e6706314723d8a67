#include "cpu/conv/algorithm.h"

namespace faltung::cpu {
namespace {

/// Makes the job read a bfloat16 copy of its input, with a pair of channels in each element.
template <class T>
void round_input(Job<T>& job, const Multiplier<T>& simd) {
  const Grid source = job.output_tile.spanned();
  T* const copy = job.scratch.template take<T>(source.pixels() * source.channels / 2);
  T* next = copy;
  for_each_run(source, [&](Run run) {
    simd.round(job.x + run.first, next, run.end - run.first);
    next += (run.end - run.first) / 2;
  });
  job.x = copy;
  read_copy(job.output_tile, source.channels / 2);
}

template <class T>
ConvAlgorithm<T> by_gemm(const DenseConv& conv, bool unfold, const BFloat16Config& rounding) {
  const ConvGeometry geometry = conv.geometry;
  const Filter filter = conv.filter;
  const Int depth = geometry.taps() * filter.inputs;
  const Multiplier<T> simd(depth > 0 ? rounding : std::nullopt);
  const ChannelBlocks blocks{filter.groups, filter.outputs, simd.panel_width};
  const Int packed_depth = simd.packed_depth(depth);
  const Int padded = round_up(filter.outputs, simd.lanes);

  ConvAlgorithm<T> algorithm{.kind = unfold ? Algorithm::gemm : Algorithm::direct,
                             .detail = simd.detail(),
                             .blocks = blocks};
  const bool short_runs = filter.groups == 1 && filter.inputs < cost::kFewChannels &&
                          geometry.kernel[kWidth] > 1 && geometry.dilation[kWidth] == 1;
  if (depth > 0 && (unfold || short_runs || !geometry.in.channels_adjacent())) {
    algorithm.staging = unfold ? Staging::all_im2col() : Staging::compact(geometry);
  }
  Dims segments = geometry.kernel;
  if (algorithm.staging && filter.groups == 1 &&
      algorithm.staging->staged(geometry).dilation[kWidth] == 1) {
    segments[kWidth] = 1;
  }
  const Int taps = product(segments);

  const bool is_one_run = !algorithm.staging && geometry.in.is_compact() && filter.groups == 1 &&
                          geometry.taps() == 1 && product(geometry.stride) == 1;

  // Otherwise each pixel is rounded again for every tap that reads it.
  const bool rounds_once = simd.rounds() && !algorithm.staging && filter.groups == 1 &&
                           filter.inputs % 2 == 0 && product(geometry.stride) <= geometry.taps();
  const auto rounded = [=](const Dims& size) {
    return spanned_pixels(geometry, size) * filter.inputs;
  };

  algorithm.packed_size = filter.groups * padded * packed_depth;
  algorithm.pack = [=](const T* w, Int block, T* packed) {
    const Int group = block / blocks.per_group();
    const Panel panel = panel_at(simd, block % blocks.per_group() * blocks.width, filter.outputs);
    simd.pack(packed + (group * padded + panel.first) * packed_depth, depth, panel.width,
              [&](T* to) { pack_taps(conv, group, panel, w, to); });
  };

  algorithm.scratch_bytes = [=](const Dims& size) {
    return bytes_for<const T*>(product(size) * taps) + bytes_for<Int>(product(size)) +
           bytes_for<Int>(taps) +
           (rounds_once ? bytes_for<T>(rounded(size) / 2)
                        : simd.scratch_bytes(product(size), depth));
  };
  algorithm.run = [=](Job<T> job) {
    if (rounds_once) round_input(job, simd);
    const Int pixels = job.output_tile.out.pixels();
    auto** inputs = job.scratch.template take<const T*>(pixels * taps);
    Int* outputs = job.scratch.template take<Int>(pixels);
    Int* shifts = nullptr;
    if (job.output_tile.reads_padding() || taps <= 1) {
      point_at_inputs(job.output_tile, segments, job.x, job.padding, inputs);
    } else {
      // Every pixel's taps lie alike, so its first is enough.
      point_at_inputs(job.output_tile, {1, 1, 1, 1}, job.x, job.padding, inputs);
      shifts = job.scratch.template take<Int>(taps);
      list_offsets(job.output_tile.in, segments, job.output_tile.dilation, shifts);
    }
    list_pixels(job.output_tile.out, outputs);
    const simd::Output<T> y{job.y, outputs, job.epilogue};
    blocks.for_each_group(job.first_block, job.end_block, [&](Int group, Int first, Int columns) {
      simd::Gemm<T> g{.rows = pixels,
                      .columns = columns,
                      .segments = taps,
                      .depth = taps > 0 ? depth / taps : 1,
                      .a = inputs,
                      .a_offset = group * filter.inputs,
                      .b = job.weights + (group * padded + first) * packed_depth,
                      .c = y.from_column(group * filter.outputs + first),
                      .shifts = shifts,
                      .streams_a = is_one_run && !rounds_once};
      if (!rounds_once) return simd.multiply(g, job.scratch);
      g.depth /= 2;
      simd.multiply_pairs(g);
    });
  };

  // An output tile's input is read again for every panel of weights, so it should stay in L2.
  const Int reread =
      filter.inputs * Int{sizeof(T)} * std::min(geometry.taps(), product(geometry.stride));
  const Int most = std::clamp<Int>(
      l2_bytes() / 2 / (reread + Int{sizeof(T*)} * taps + 1), cost::kFewestTiles * simd.tile_rows,
      algorithm.staging ? cost::kCopiedDirectPixels : cost::kDirectPixels);
  algorithm.workload.fits = [=](const Dims& size) { return product(size) <= most; };
  algorithm.workload.cycles = [=, staged = algorithm.staging.has_value()](const Dims& size,
                                                                          double share) {
    // Each segment restarts the micro-kernel.
    const Int pixels = product(size);
    const double groups = share * static_cast<double>(filter.groups);
    const Int ragged =
        filter.outputs % simd.lanes > 0
            ? cost::kRaggedRow +
                  cost::kRaggedVector * ceil_div(filter.outputs % simd.panel_width, simd.lanes)
            : 0;
    const double multiplying =
        rounds_once
            ? simd.product_cycles(pixels, filter.outputs, depth + 2 * taps, groups, sizeof(T)) +
                  rounding_cycles(rounded(size), simd.lanes)
            : simd.cycles(pixels, filter.outputs, depth + taps, groups, sizeof(T));
    // Each segment of a row is rounded by a call of its own.
    const double calls =
        simd.rounds() && !rounds_once ? groups * static_cast<double>(pixels * (taps - 1)) : 0;
    return multiplying + cost::kRoundRow * calls + groups * static_cast<double>(pixels * ragged) +
           static_cast<double>(cost::kPointer * pixels * (staged ? 1 : taps));
  };
  return algorithm;
}

}  // namespace

template <class T>
ConvAlgorithm<T> direct(const DenseConv& conv, const BFloat16Config& rounding) {
  return by_gemm<T>(conv, false, rounding);
}

template <class T>
ConvAlgorithm<T> im2col(const DenseConv& conv, const BFloat16Config& rounding) {
  return by_gemm<T>(conv, true, rounding);
}

template ConvAlgorithm<float> direct(const DenseConv&, const BFloat16Config&);
template ConvAlgorithm<double> direct(const DenseConv&, const BFloat16Config&);
template ConvAlgorithm<float> im2col(const DenseConv&, const BFloat16Config&);
template ConvAlgorithm<double> im2col(const DenseConv&, const BFloat16Config&);

}  // namespace faltung::cpu
