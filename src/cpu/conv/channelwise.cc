// Windows that do not mix channels: depthwise convolution, its weight gradient, and pooling.
#include "cpu/conv/layouts.h"
#include "cpu/conv/weight_grad.h"

namespace faltung::cpu {
namespace {

/// The kernels read a box through a table of pointers, which lies as a staged copy of it would.
template <class T>
struct Table {
  Slide slide;
  bool weighs;
  Staging layout = Staging::compact(slide);
  Int channels = slide.in.channels;
  Int lanes = simd::products<T>().lanes;
  Int run = weighs && std::is_same_v<T, float> && staged(slide).dilation[kWidth] == 1
                ? simd::longest_run(slide.kernel[kWidth], staged(slide).stride[kWidth])
                : 1;

  Int weights_size() const { return slide.taps() * round_up(channels, lanes); }
  /// Calls f(panel, offset) for each vector of these channels' weights.
  template <class F>
  void for_each_panel(Int first, Int end, const F& f) const {
    for (Int c = first; c < end; c += lanes)
      f(Panel{c, std::min(lanes, channels - c), lanes}, c * slide.taps());
  }

  Slide staged(Slide box) const {
    box.in.channels = 1;
    box = layout.staged(box);
    if (slide.taps() == 0) box.in.size = {};
    return box;
  }
  Int entries(const Dims& size) const { return staged(slide.box({}, size)).in.pixels(); }

  struct Buffers {
    const T** pixels;
    Int *starts, *runs, *outputs;
  };

  Buffers take_buffers(Scratch& scratch, const Dims& size) const {
    return {scratch.take<const T*>(entries(size)), scratch.take<Int>(product(size) / size[kWidth]),
            scratch.take<Int>(slide.taps()), scratch.take<Int>(product(size))};
  }

  Int scratch_bytes(const Dims& size) const {
    Scratch scratch;
    take_buffers(scratch, size);
    return scratch.used();
  }

  /// The job's windows, and where each of its outputs lies.
  std::pair<simd::Windows<T>, const Int*> fill(Job<T>& job) const {
    const Slide& box = job.box;
    const Slide view = staged(box);
    const Buffers b = take_buffers(job.scratch, box.out.size);
    layout.point(box, view.in.size, job.x, job.padding, b.pixels);
    const auto list = [&](Int* offsets, const Dims& size, const Dims& step) {
      list_offsets(view.in, size, step, offsets);
      return std::span<const Int>(offsets, product(size));
    };
    list_pixels(box.out, b.outputs);
    Dims rows = box.out.size;
    Dims runs = box.kernel;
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
             .channels = box.out.channels},
            b.outputs};
  }

  Workload workload() const {
    const auto fits = [*this](const Dims& size) {
      // A copy is larger, for the sake of its borders.
      return product(size) <= (staging() ? 4096 : 1024) && entries(size) <= 4096 + 8 * slide.taps();
    };
    const auto cycles = [*this, simd = simd::products<T>()](const Dims& size, double /*share*/) {
      // The kernel takes seven outputs at a time, then three, then one.
      const Int width = size[kWidth];
      const Int tiles = product(size) / width * (width / 7 + width % 7 / 3 + width % 7 % 3);
      const auto taps = static_cast<double>(slide.taps());
      const auto pixels = static_cast<double>(product(size));
      const Int whole = channels / simd.lanes;
      return static_cast<double>(whole) * (pixels * ((run > 1 ? 0.5 : 1) * taps + 3) +
                                           static_cast<double>(tiles) * (taps + 8)) +
             static_cast<double>(simd.steps(channels) - whole) * pixels * (2 * taps + 8) +
             static_cast<double>(entries(size)) + 2 * pixels;
    };
    return {.fits = fits, .cycles = cycles};
  }

  std::optional<Staging> staging() const {
    if (slide.taps() == 0 || slide.in.channels_adjacent()) return std::nullopt;
    return layout;
  }
};

template <class T>
Method<T> whole_pixels(const Table<T>& table, typename simd::Channelwise<T>::Combine combine,
                       T padding) {
  return {.algorithm = "direct",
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

/// Channels-first data goes a few channels at a time, which leaves room for large boxes.
template <class T>
Method<T> channelwise(const Slide& slide, bool weighs,
                      typename simd::Channelwise<T>::Combine combine, T padding) {
  if (slide.in.channels_adjacent() || slide.in.channels <= kPlanesAtOnce)
    return whole_pixels<T>({slide, weighs}, combine, padding);
  Slide slice = slide;
  slice.in.channels = slice.out.channels = kPlanesAtOnce;
  Method<T> method = for_any_layout(slice, whole_pixels<T>({slice, weighs}, combine, padding));
  const ChannelBlocks blocks = method.blocks = {1, slide.in.channels, kPlanesAtOnce};
  method.any_layout = true;
  method.workload.cycles = [=, one = method.workload.cycles](const Dims& size, double share) {
    return share * static_cast<double>(blocks.count()) * one(size, 1);
  };
  method.run = [=, taps = weighs ? slide.taps() : 0, one = method.run](const Job<T>& all) {
    for (Int block = all.first_block; block < all.end_block; ++block) {
      const Int first = blocks.first_channel(block);
      Job<T> job = all;
      for (Grid* grid : {&job.box.in, &job.box.out}) grid->channels = blocks.columns(block);
      job.first_block = 0;
      job.end_block = 1;
      job.x += first * job.box.in.channel_stride;
      job.y += first * job.box.out.channel_stride;
      job.weights += first * taps;
      job.epilogue = job.epilogue.shifted(first * job.box.out.channel_stride, first);
      one(job);
    }
  };
  return method;
}

}  // namespace

template <class T>
Method<T> depthwise(const DenseConv& conv) {
  const Table<T> table{conv.slide, true};
  Method<T> method = channelwise<T>(conv.slide, true, simd::channelwise<T>().weigh, 0);
  method.packed_size = table.weights_size();
  method.pack = [table, blocks = method.blocks, filters = side_by_side(conv)](const T* w, Int block,
                                                                              T* packed) {
    table.for_each_panel(
        blocks.first_channel(block), blocks.first_channel(block + 1),
        [&](const Panel& panel, Int offset) { pack_taps(filters, 0, panel, w, packed + offset); });
  };
  return method;
}

template <class T>
Method<T> pooling(const Slide& slide, bool is_max) {
  const simd::Channelwise<T> kernels = simd::channelwise<T>();
  return is_max ? channelwise<T>(slide, false, kernels.maximum, -std::numeric_limits<T>::infinity())
                : channelwise<T>(slide, false, kernels.sum, 0);
}

template <class T>
GradMethod<T> depthwise_grad(const DenseConv& conv) {
  const Table<T> table{conv.slide, true};
  const Int size = table.weights_size();
  const auto add = [=, weigh_grad = simd::channelwise<T>().weigh_grad,
                    accumulate = map_loop(Scalar::add, dtype_of<T>())](Job<T> job) {
    // A sum for each box keeps the chains of additions short.
    T* own = job.scratch.template take<T>(size);
    T* sum = job.epilogue.addend != nullptr ? own : job.y;
    std::fill_n(sum, size, T{0});
    const auto [windows, outputs] = table.fill(job);
    weigh_grad(windows, job.weights, outputs, sum);
    if (sum == own) accumulate(job.y, own, nullptr, job.y, size);
  };
  return {.algorithm = "direct",
          .detail = "depthwise",
          .blocks = {1, table.channels, table.channels},
          .workload = table.workload(),
          .staging = table.staging(),
          .needs_adjacent_dy = true,
          .sum_size = size,
          .scratch_bytes =
              [=](const Dims& box) { return bytes_for<T>(size) + table.scratch_bytes(box); },
          .add = add,
          .store =
              [=](const T* sum, Int /*block*/, T* dw) {
                table.for_each_panel(0, table.channels, [&](const Panel& panel, Int offset) {
                  unpack_taps(side_by_side(conv), 0, panel, sum + offset, dw);
                });
              }};
}

template Method<float> depthwise(const DenseConv&);
template Method<double> depthwise(const DenseConv&);
template Method<float> pooling(const Slide&, bool);
template Method<double> pooling(const Slide&, bool);
template GradMethod<float> depthwise_grad(const DenseConv&);
template GradMethod<double> depthwise_grad(const DenseConv&);

}  // namespace faltung::cpu
