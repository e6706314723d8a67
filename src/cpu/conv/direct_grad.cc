// The weight gradient as a product whose rows are the taps' input channels, whose columns are dy's
// channels, and whose sum runs over the pixels.
#include "cpu/conv/weight_grad.h"

namespace faltung::cpu {
namespace {

constexpr Int kMostGradPixels = 384;  // one block of the micro-kernel's sum
constexpr Int kRowsAtOnce = 48;

template <class T>
Workload workload(const DenseConv& conv, const Multiplier<T>& simd, const Staging& staging,
                  Int sum_size) {
  const auto fits = [=](const Dims& size) {
    return product(size) <= kMostGradPixels &&
           bytes_for<T>(staging.elements(conv.geometry.output_tile({}, size))) <=
               cost::kGradCopy * l2_bytes();
  };
  const auto cycles = [=](const Dims& size, double /*share*/) {
    // Each row of pixels restarts the micro-kernel.
    const Filter& f = conv.filter;
    const Int pixels = product(size);
    const Int packing = pixels * f.groups * (cost::kPackPixel + f.outputs / 2);
    return simd.cycles(conv.geometry.taps() * f.inputs, f.outputs,
                       pixels + cost::kTermsPerStore * pixels / size[kWidth],
                       static_cast<double>(f.groups), 0) +
           sum_cycles(sum_size) + static_cast<double>(packing);
  };
  return {.fits = fits, .cycles = cycles};
}

/// The sum is (group, tap, input, column).
template <class T>
struct DirectGrad {
  DenseConv conv;
  Multiplier<T> simd;
  ChannelBlocks blocks{conv.filter.groups, conv.filter.outputs, simd.panel_width};
  Int rows = conv.geometry.taps() * conv.filter.inputs;
  Int padded = round_up(conv.filter.outputs, simd.lanes);
  Int pitch = padded < 256 ? padded : odd_lines(padded);

  Int scratch_bytes(const Dims& size) const {
    return bytes_for<T>(product(size) * padded) + bytes_for<Int>(product(size) / size[kWidth]) +
           simd.scratch_bytes(kRowsAtOnce, product(size));
  }

  void add(Job<T> job) const {
    const Grid& out = job.output_tile.out;
    T* dy = job.scratch.template take<T>(out.pixels() * padded);
    Dims lines = out.size;
    const Int width = std::exchange(lines[kWidth], 1);
    Int* shifts = job.scratch.template take<Int>(product(lines));
    list_offsets(job.output_tile.in, lines, job.output_tile.stride, shifts);
    blocks.for_each_group(job.first_block, job.end_block, [&](Int group, Int first, Int columns) {
      // A few pixels at a time go to every panel, so that dy is read in order.
      const Int step = out.channel_stride == 1 ? 16 : width;
      Int done = 0;
      for_each_row(out.size, [&](const Dims& row) {
        const T* from = job.weights + out.at(row) + group * blocks.outputs * out.channel_stride;
        for (Int i = 0; i < width; i += step) {
          for (Int column = first; column < first + columns; column += simd.panel_width) {
            const Panel panel = panel_at(simd, column, blocks.outputs);
            fill_panel(panel, from + i * out.stride[kWidth], std::min(step, width - i),
                       out.stride[kWidth], out.channel_stride,
                       dy + column * out.pixels() + (done + i) * panel.width);
          }
        }
        done += width;
      });
      for (Int column = first; column < first + columns; column += simd.panel_width) {
        simd.finish_panel(dy + column * out.pixels(), dy + column * simd.packed_depth(out.pixels()),
                          out.pixels(), panel_at(simd, column, blocks.outputs).width);
      }
      multiply(job, group, first, first + columns, dy, shifts);
    });
  }

  /// Each row of pixels is a segment of the sum.
  void multiply(const Job<T>& job, Int group, Int first, Int end, const T* dy,
                const Int* shifts) const {
    const ConvGeometry& output_tile = job.output_tile;
    Dims tap_step{};
    for (int axis = 0; axis <= kWidth; ++axis)
      tap_step[axis] = output_tile.dilation[axis] * output_tile.in.stride[axis];
    const Int width = output_tile.out.size[kWidth];
    const Int pixels = output_tile.out.pixels();
    const T* starts[kRowsAtOnce];
    Int held = 0;
    Int row = 0;
    const auto flush = [&] {
      Int targets[kRowsAtOnce];
      for (Int i = 0; i < held; ++i) targets[i] = (group * rows + row - held + i) * pitch + first;
      simd.multiply({.rows = held,
                     .columns = round_up(end - first, simd.lanes),
                     .segments = pixels / width,
                     .depth = width,
                     .a = starts,
                     .a_step = output_tile.stride[kWidth] * output_tile.in.stride[kWidth],
                     .b = dy + first * simd.packed_depth(pixels),
                     .c = {job.y, targets, job.epilogue},
                     .shifts = shifts},
                    job.scratch);
      held = 0;
    };
    for_each_point(output_tile.kernel, [&](const Dims& tap) {
      for (Int c = 0; c < conv.filter.inputs; ++c) {
        starts[held++] = job.x + dot(tap, tap_step) + group * conv.filter.inputs + c;
        if (++row == rows || held == kRowsAtOnce) flush();
      }
    });
  }

  void store(const T* sum, Int block, T* dw) const {
    const Int group = block / blocks.per_group();
    const Panel panel = panel_at(simd, block % blocks.per_group() * blocks.width, blocks.outputs);
    unpack_taps(conv, group, {panel.first, panel.columns, pitch},
                sum + group * rows * pitch + panel.first, dw);
  }
};

}  // namespace

template <class T>
WeightGradAlgorithm<T> direct_grad(const DenseConv& conv, bool unfold,
                                   const BFloat16Config& rounding) {
  const auto self =
      std::make_shared<const DirectGrad<T>>(DirectGrad<T>{conv, Multiplier<T>(rounding)});
  const Staging staging = unfold ? Staging::all_im2col() : Staging::compact(conv.geometry);
  const Int size = conv.filter.groups * self->pitch * self->rows;
  return {.kind = unfold ? Algorithm::gemm : Algorithm::direct,
          .detail = self->simd.detail(),
          .blocks = self->blocks,
          .workload = workload<T>(conv, self->simd, staging, size),
          .staging = staging,
          .sum_size = size,
          .scratch_bytes = std::bind_front(&DirectGrad<T>::scratch_bytes, self),
          .add = std::bind_front(&DirectGrad<T>::add, self),
          .store = std::bind_front(&DirectGrad<T>::store, self)};
}

template WeightGradAlgorithm<float> direct_grad(const DenseConv&, bool, const BFloat16Config&);
template WeightGradAlgorithm<double> direct_grad(const DenseConv&, bool, const BFloat16Config&);

}  // namespace faltung::cpu
