// Windows that do not mix channels: depthwise convolution, its weight gradient, and pooling.
#include "cpu/conv/layouts.h"
#include "cpu/conv/weight_grad.h"

namespace faltung::cpu {
namespace {

/// The kernels read an output tile through a table of pointers, which lies as a staged copy of it
/// would.
template <class T>
struct Table {
  ConvGeometry geometry;
  bool weighs;
  Staging layout = Staging::compact(geometry);
  Int channels = geometry.in.channels;
  Int lanes = simd::gemm_config<T>().lanes;
  Int run = weighs && std::is_same_v<T, float> && geometry.taps() > 0 &&
                    staged(geometry).dilation[kWidth] == 1
                ? simd::longest_run(geometry.kernel[kWidth], staged(geometry).stride[kWidth])
                : 1;

  Int weights_size() const { return geometry.taps() * round_up(channels, lanes); }
  /// Calls f(panel, offset) for each vector of these channels' weights.
  template <class F>
  void for_each_panel(Int first, Int end, const F& f) const {
    for (Int c = first; c < end; c += lanes)
      f(Panel{c, std::min(lanes, channels - c), lanes}, c * geometry.taps());
  }

  ConvGeometry staged(ConvGeometry output_tile) const {
    output_tile.in.channels = 1;
    output_tile = layout.staged(output_tile);
    if (geometry.taps() == 0) output_tile.in.size = {};
    return output_tile;
  }
  Int entries(const Dims& size) const { return staged(geometry.output_tile({}, size)).in.pixels(); }

  struct Buffers {
    const T** pixels;
    Int *starts, *runs, *outputs;
  };

  Buffers take_buffers(Scratch& scratch, const Dims& size) const {
    return {scratch.take<const T*>(entries(size) + simd::Windows<T>::kSpare),
            scratch.take<Int>(product(size) / size[kWidth]), scratch.take<Int>(geometry.taps()),
            scratch.take<Int>(product(size))};
  }

  Int scratch_bytes(const Dims& size) const {
    Scratch scratch;
    take_buffers(scratch, size);
    return scratch.used();
  }

  /// The job's windows, and where each of its outputs lies.
  std::pair<simd::Windows<T>, const Int*> fill(Job<T>& job) const {
    const ConvGeometry& output_tile = job.output_tile;
    const ConvGeometry view = staged(output_tile);
    const Buffers b = take_buffers(job.scratch, output_tile.out.size);
    layout.point(output_tile, view.in.size, job.x, job.padding, b.pixels);
    std::fill_n(b.pixels + view.in.pixels(), simd::Windows<T>::kSpare, job.padding);
    const auto list = [&](Int* offsets, const Dims& size, const Dims& step) {
      list_offsets(view.in, size, step, offsets);
      return std::span<const Int>(offsets, product(size));
    };
    list_pixels(output_tile.out, b.outputs);
    Dims rows = output_tile.out.size;
    Dims runs = output_tile.kernel;
    Dims run_step = view.dilation;
    runs[kWidth] /= run;
    run_step[kWidth] *= run;
    const Int width = std::exchange(rows[kWidth], 1);
    return {{.pixels = b.pixels,
             .starts = list(b.starts, rows, view.stride),
             .runs = list(b.runs, runs, run_step),
             .width = width,
             .run = run,
             .stride = view.stride[kWidth],
             .channels = output_tile.out.channels},
            b.outputs};
  }

  Workload workload() const {
    const auto fits = [*this](const Dims& size) {
      return product(size) <= (staging() ? cost::kCopiedWindowPixels : cost::kWindowPixels) &&
             entries(size) <= cost::kCopiedWindowPixels + 8 * geometry.taps();
    };
    const auto cycles = [*this](const Dims& size, double /*share*/) {
      // The kernel takes seven outputs at a time, then three, then one.
      const Int width = size[kWidth];
      const Int tiles = product(size) / width * (width / 7 + width % 7 / 3 + width % 7 % 3);
      const auto taps = static_cast<double>(geometry.taps());
      const auto pixels = static_cast<double>(product(size));
      const double tap = run > 1 ? cost::kSharedTap : cost::kLoadedTap;
      const double vector = pixels * (tap * taps + cost::kWindowStore) +
                            static_cast<double>(tiles) * (taps + cost::kWindowTile);
      return static_cast<double>(ceil_div(channels, lanes)) * vector +
             static_cast<double>(entries(size)) + cost::kPointer * pixels;
    };
    return {.fits = fits, .cycles = cycles};
  }

  std::optional<Staging> staging() const {
    if (geometry.taps() == 0 || geometry.in.channels_adjacent()) return std::nullopt;
    return layout;
  }
};

template <class T>
ConvAlgorithm<T> whole_pixels(const Table<T>& table, typename simd::Channelwise<T>::Combine combine,
                              T padding) {
  return {.kind = Algorithm::direct,
          .detail = "depthwise",
          .blocks = {1, table.channels, table.channels},
          .workload = table.workload(),
          .staging = table.staging(),
          .padding = padding,
          .scratch_bytes = std::bind_front(&Table<T>::scratch_bytes, table),
          .run = [=](Job<T> job) {
            const auto [windows, outputs] = table.fill(job);
            combine(windows, job.weights, {job.y, outputs, job.epilogue});
          }};
}

/// Channels-first data goes a few channels at a time, which leaves room for large output tiles.
template <class T>
ConvAlgorithm<T> channelwise(const ConvGeometry& geometry, bool weighs,
                             typename simd::Channelwise<T>::Combine combine, T padding) {
  if (geometry.in.channels_adjacent() || geometry.in.channels <= kPlanesAtOnce)
    return whole_pixels<T>({geometry, weighs}, combine, padding);
  ConvGeometry slice = geometry;
  slice.in.channels = slice.out.channels = kPlanesAtOnce;
  ConvAlgorithm<T> algorithm =
      for_any_layout(slice, whole_pixels<T>({slice, weighs}, combine, padding));
  const ChannelBlocks blocks = algorithm.blocks = {1, geometry.in.channels, kPlanesAtOnce};
  algorithm.any_layout = true;
  algorithm.workload.cycles = [=, one = algorithm.workload.cycles](const Dims& size, double share) {
    return share * static_cast<double>(blocks.count()) * one(size, 1);
  };
  algorithm.run = [=, taps = weighs ? geometry.taps() : 0, one = algorithm.run](const Job<T>& all) {
    for (Int block = all.first_block; block < all.end_block; ++block) {
      const Int first = blocks.first_channel(block);
      Job<T> job = all;
      for (Grid* grid : {&job.output_tile.in, &job.output_tile.out})
        grid->channels = blocks.columns(block);
      job.first_block = 0;
      job.end_block = 1;
      job.x += first * job.output_tile.in.channel_stride;
      job.y += first * job.output_tile.out.channel_stride;
      job.weights += first * taps;
      job.epilogue = job.epilogue.shifted(first * job.output_tile.out.channel_stride, first);
      one(job);
    }
  };
  return algorithm;
}

}  // namespace

template <class T>
ConvAlgorithm<T> depthwise(const DenseConv& conv) {
  const Table<T> table{conv.geometry, true};
  ConvAlgorithm<T> algorithm = channelwise<T>(conv.geometry, true, simd::channelwise<T>().weigh, 0);
  algorithm.packed_size = table.weights_size();
  algorithm.pack = [table, blocks = algorithm.blocks, filters = side_by_side(conv)](
                       const T* w, Int block, T* packed) {
    table.for_each_panel(
        blocks.first_channel(block), blocks.first_channel(block + 1),
        [&](const Panel& panel, Int offset) { pack_taps(filters, 0, panel, w, packed + offset); });
  };
  return algorithm;
}

template <class T>
ConvAlgorithm<T> pooling(const ConvGeometry& geometry, bool is_max) {
  const simd::Channelwise<T> kernels = simd::channelwise<T>();
  return is_max
             ? channelwise<T>(geometry, false, kernels.maximum, -std::numeric_limits<T>::infinity())
             : channelwise<T>(geometry, false, kernels.sum, 0);
}

template <class T>
WeightGradAlgorithm<T> depthwise_grad(const DenseConv& conv) {
  const Table<T> table{conv.geometry, true};
  const Int size = table.weights_size();
  const auto add = [=, weigh_grad = simd::channelwise<T>().weigh_grad,
                    accumulate = map_loop(Scalar::add, dtype_of<T>())](Job<T> job) {
    // A sum for each output tile keeps the chains of additions short.
    T* own = job.scratch.template take<T>(size);
    T* sum = job.epilogue.addend != nullptr ? own : job.y;
    std::fill_n(sum, size, T{0});
    const auto [windows, outputs] = table.fill(job);
    weigh_grad(windows, job.weights, outputs, sum);
    if (sum == own) accumulate(job.y, own, nullptr, job.y, size);
  };
  return {.kind = Algorithm::direct,
          .detail = "depthwise",
          .blocks = {1, table.channels, table.channels},
          .workload = table.workload(),
          .staging = table.staging(),
          .needs_adjacent_dy = true,
          .sum_size = size,
          .scratch_bytes =
              [=](const Dims& output_tile) {
                return bytes_for<T>(size) + table.scratch_bytes(output_tile);
              },
          .add = add,
          .store =
              [=](const T* sum, Int /*block*/, T* dw) {
                table.for_each_panel(0, table.channels, [&](const Panel& panel, Int offset) {
                  unpack_taps(side_by_side(conv), 0, panel, sum + offset, dw);
                });
              }};
}

template ConvAlgorithm<float> depthwise(const DenseConv&);
template ConvAlgorithm<double> depthwise(const DenseConv&);
template ConvAlgorithm<float> pooling(const ConvGeometry&, bool);
template ConvAlgorithm<double> pooling(const ConvGeometry&, bool);
template WeightGradAlgorithm<float> depthwise_grad(const DenseConv&);
template WeightGradAlgorithm<double> depthwise_grad(const DenseConv&);

}  // namespace faltung::cpu
