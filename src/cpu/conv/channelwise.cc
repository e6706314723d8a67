// Windows that do not mix channels: depthwise convolution, its weight gradient, and pooling.
#include "cpu/conv/weight_grad.h"

namespace faltung::cpu {
namespace {

/// The kernels read a box through a table of pointers, which lies as a staged copy of it would.
template <class T>
struct Table {
  Slide slide;
  Staging layout = Staging::compact(slide);
  Int channels = slide.in.channels;

  Slide staged(Slide box) const {
    box.in.channels = 1;
    box = layout.staged(box);
    if (slide.taps() == 0) box.in.size = {};
    return box;
  }
  Int entries(const Dims& size) const { return staged(slide.box({}, size)).in.pixels(); }

  struct Buffers {
    const T** pixels;
    Int *starts, *lines, *outputs;
  };

  Buffers take_buffers(Scratch& scratch, const Dims& size) const {
    return {scratch.take<const T*>(entries(size)), scratch.take<Int>(product(size) / size[kWidth]),
            scratch.take<Int>(slide.kernel[kDepth] * slide.kernel[kHeight]),
            scratch.take<Int>(product(size))};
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
    const auto list = [&](Int* offsets, const Dims& size, Dims step) {
      for (int axis = 0; axis <= kWidth; ++axis) step[axis] *= view.in.stride[axis];
      Int* next = offsets;
      for_each_row(size, [&](const Dims& row) { *next++ = dot(row, step); });
      return std::span<const Int>(offsets, next);
    };
    list_pixels(box.out, b.outputs);
    return {{.pixels = b.pixels,
             .starts = list(b.starts, box.out.size, view.stride),
             .lines = list(b.lines, box.kernel, view.dilation),
             .width = box.out.size[kWidth],
             .taps = box.kernel[kWidth],
             .stride = view.stride[kWidth],
             .dilation = view.dilation[kWidth],
             .channels = channels},
            b.outputs};
  }

  Workload workload() const {
    const auto fits = [*this](const Dims& size) {
      return product(size) <= 1024 && entries(size) <= 4096 + 8 * slide.taps();
    };
    const auto cycles = [*this, simd = simd::products<T>()](const Dims& size, double /*share*/) {
      // The kernel takes seven outputs at a time, then three, then one.
      const Int width = size[kWidth];
      const Int tiles = product(size) / width * (width / 7 + width % 7 / 3 + width % 7 % 3);
      const auto taps = static_cast<double>(slide.taps());
      const auto pixels = static_cast<double>(product(size));
      const Int whole = channels / simd.lanes;
      return static_cast<double>(whole) *
                 (pixels * (0.5 * taps + 3) + static_cast<double>(tiles) * (taps + 8)) +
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
Method<T> channelwise(const Slide& slide, typename simd::Channelwise<T>::Combine combine) {
  const Table<T> table{slide};
  return {.algorithm = "direct",
          .detail = "depthwise",
          .blocks = {1, table.channels, table.channels},
          .workload = table.workload(),
          .staging = table.staging(),
          .scratch_bytes = std::bind_front(&Table<T>::scratch_bytes, table),
          .run = [=](Job<T> job) {
            const auto [windows, outputs] = table.fill(job);
            combine(windows, job.weights, {job.y, outputs, job.epilogue});
          }};
}

}  // namespace

template <class T>
Method<T> depthwise(const DenseConv& conv) {
  Method<T> method = channelwise<T>(conv.slide, simd::channelwise<T>().weigh);
  const Int channels = conv.filter.groups;
  method.packed_size = conv.slide.taps() * channels;
  method.pack = [=](const T* w, Int /*block*/, T* packed) {
    pack_taps(side_by_side(conv), 0, {0, channels, channels}, w, packed);
  };
  return method;
}

template <class T>
Method<T> pooling(const Slide& slide, bool is_max) {
  const simd::Channelwise<T> kernels = simd::channelwise<T>();
  Method<T> method = channelwise<T>(slide, is_max ? kernels.maximum : kernels.sum);
  if (is_max) method.padding = -std::numeric_limits<T>::infinity();
  return method;
}

template <class T>
GradMethod<T> depthwise_grad(const DenseConv& conv) {
  const Table<T> table{conv.slide};
  const Int size = conv.slide.taps() * table.channels;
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
                unpack_taps(side_by_side(conv), 0, {0, table.channels, table.channels}, sum, dw);
              }};
}

template Method<float> depthwise(const DenseConv&);
template Method<double> depthwise(const DenseConv&);
template Method<float> pooling(const Slide&, bool);
template Method<double> pooling(const Slide&, bool);
template GradMethod<float> depthwise_grad(const DenseConv&);
template GradMethod<double> depthwise_grad(const DenseConv&);

}  // namespace faltung::cpu
