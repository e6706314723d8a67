// The weight gradient as a product whose rows are the taps' input channels, whose columns are dy's
// channels, and whose sum runs over the pixels.
#include "cpu/conv/weight_grad.h"

namespace faltung::cpu {
namespace {

constexpr Int kMostPixels = 384;  // one block of the micro-kernel's sum
constexpr Int kRowsAtOnce = 48;

template <class T>
Workload workload(const Slide& slide, const Staging& staging, Int sum_size) {
  const auto copied = [=](const Dims& size) {
    return staging.staged(slide.box({}, size)).in.pixels() * slide.in.channels;
  };
  const auto fits = [=](const Dims& size) {
    return product(size) <= kMostPixels && copied(size) * Int{sizeof(T)} <= 4 * l2_bytes();
  };
  const auto cycles = [=, simd = simd::products<T>()](const Dims& size, double /*share*/) {
    // Each row of pixels restarts the micro-kernel, and each box loads and stores the sums.
    const Int pixels = product(size);
    return product_cycles(simd, pixels + pixels / size[kWidth] + 16,
                          static_cast<double>(sum_size)) +
           static_cast<double>(copied(size));
  };
  return {.fits = fits, .cycles = cycles};
}

/// The sum lies like packed weights: (group, panel, tap, input, column).
template <class T>
struct DirectGrad {
  DenseConv conv;
  simd::Products<T> simd = simd::products<T>();
  ChannelBlocks blocks{conv.filter.groups, conv.filter.outputs, simd.panel_width};
  Int rows = conv.slide.taps() * conv.filter.inputs;
  Int padded = round_up(conv.filter.outputs, simd.lanes);

  Int scratch_bytes(const Dims& size) const {
    return round_up(product(size) * padded * Int{sizeof(T)}, 64) +
           round_up(product(size) / size[kWidth] * kRowsAtOnce * 8, 64);
  }

  void add(Job<T> job) const {
    const Grid& out = job.box.out;
    T* dy = job.scratch.template take<T>(out.pixels() * padded);
    auto** table =
        job.scratch.template take<const T*>(out.pixels() / out.size[kWidth] * kRowsAtOnce);
    blocks.for_each_group(job.first_block, job.end_block, [&](Int group, Int first, Int columns) {
      for (Int column = first; column < first + columns; column += simd.panel_width) {
        const Panel panel = panel_at(simd, column, blocks.outputs);
        T* to = dy + column * out.pixels();
        for_each_row(out.size, [&](const Dims& row) {
          fill_panel(panel, job.weights + out.at(row) + group * blocks.outputs * out.channel_stride,
                     out.size[kWidth], out.stride[kWidth], out.channel_stride, to);
          to += out.size[kWidth] * panel.width;
        });
      }
      multiply(job, group, first, first + columns, dy, table);
    });
  }

  /// Each row of pixels is a segment of the sum.
  void multiply(const Job<T>& job, Int group, Int first, Int end, const T* dy,
                const T** table) const {
    const Slide& box = job.box;
    Dims pixel_step{};
    Dims tap_step{};
    for (int axis = 0; axis <= kWidth; ++axis) {
      pixel_step[axis] = box.stride[axis] * box.in.stride[axis];
      tap_step[axis] = box.dilation[axis] * box.in.stride[axis];
    }
    const Int width = box.out.size[kWidth];
    Int starts[kRowsAtOnce];
    Int held = 0;
    Int row = 0;
    const auto flush = [&] {
      const T** next = table;
      for_each_row(box.out.size, [&](const Dims& pixel) {
        for (Int i = 0; i < held; ++i) *next++ = job.x + dot(pixel, pixel_step) + starts[i];
      });
      for (Int column = first; column < end; column += simd.panel_width) {
        const Int lanes = panel_at(simd, column, blocks.outputs).width;
        Int targets[kRowsAtOnce];
        for (Int i = 0; i < held; ++i)
          targets[i] = (group * padded + column) * rows + (row - held + i) * lanes;
        simd.gemm({.rows = held,
                   .columns = lanes,
                   .segments = box.out.pixels() / width,
                   .depth = width,
                   .a = table,
                   .a_step = pixel_step[kWidth],
                   .b = dy + column * box.out.pixels(),
                   .c = {job.y, targets, job.epilogue}});
      }
      held = 0;
    };
    for_each_point(box.kernel, [&](const Dims& tap) {
      for (Int c = 0; c < conv.filter.inputs; ++c) {
        starts[held++] = dot(tap, tap_step) + group * conv.filter.inputs + c;
        if (++row == rows || held == kRowsAtOnce) flush();
      }
    });
  }

  void store(const T* sum, Int block, T* dw) const {
    const Int group = block / blocks.per_group();
    const Panel panel = panel_at(simd, block % blocks.per_group() * blocks.width, blocks.outputs);
    unpack_taps(conv, group, panel, sum + (group * padded + panel.first) * rows, dw);
  }
};

}  // namespace

template <class T>
GradMethod<T> direct_grad(const DenseConv& conv, bool unfold) {
  const auto self = std::make_shared<const DirectGrad<T>>(DirectGrad<T>{conv});
  const Staging staging = unfold ? Staging::all_unfolded() : Staging::compact(conv.slide);
  const Int size = conv.filter.groups * self->padded * self->rows;
  return {.algorithm = unfold ? "gemm" : "direct",
          .detail = text("{}x{} tile", self->simd.tile_rows, self->simd.panel_width),
          .blocks = self->blocks,
          .workload = workload<T>(conv.slide, staging, size),
          .staging = staging,
          .sum_size = size,
          .scratch_bytes = std::bind_front(&DirectGrad<T>::scratch_bytes, self),
          .add = std::bind_front(&DirectGrad<T>::add, self),
          .store = std::bind_front(&DirectGrad<T>::store, self)};
}

// The same kernel as a depthwise convolution's, with the roles of taps and pixels exchanged.
template <class T>
GradMethod<T> depthwise_grad(const DenseConv& conv) {
  const Int channels = conv.filter.groups;
  const Int taps = conv.slide.taps();
  const Staging staging = Staging::compact(conv.slide);
  GradMethod<T> method{.algorithm = "direct",
                       .detail = "depthwise",
                       .blocks = {1, channels, channels},
                       .workload = workload<T>(conv.slide, staging, taps * channels),
                       .sum_size = taps * channels};
  if (!conv.slide.in.channels_adjacent()) method.staging = staging;
  method.scratch_bytes = [=](const Dims& size) {
    return round_up(product(size) * channels * Int{sizeof(T)}, 64) +
           tables_bytes(taps, product(size));
  };
  method.add = [=, simd = simd::products<T>()](Job<T> job) {
    const Int pixels = job.box.out.pixels();
    T* dy = job.scratch.template take<T>(pixels * channels);
    auto** table = job.scratch.template take<const T*>(pixels * taps);
    Int* rows = job.scratch.template take<Int>(taps);
    copy_channels(job.weights, job.box.out, dy, Grid::compact(job.box.out.size, channels), 0,
                  channels);
    point_at_inputs(job.box, job.box.kernel, job.x, job.padding, table);
    for (Int tap = 0; tap < taps; ++tap) rows[tap] = tap * channels;
    simd.taps({.combine = simd::Taps<T>::Combine::weighted_sum,
               .rows = taps,
               .taps = pixels,
               .channels = channels,
               .a = table,
               .tap_pitch = 1,
               .row_pitch = pixels,
               .weights = dy,
               .c = {job.y, rows, job.epilogue}});
  };
  method.store = [=](const T* sum, Int /*block*/, T* dw) {
    unpack_taps(conv, 0, {0, channels, channels}, sum, dw);
  };
  return method;
}

template GradMethod<float> direct_grad(const DenseConv&, bool);
template GradMethod<double> direct_grad(const DenseConv&, bool);
template GradMethod<float> depthwise_grad(const DenseConv&);
template GradMethod<double> depthwise_grad(const DenseConv&);

}  // namespace faltung::cpu
