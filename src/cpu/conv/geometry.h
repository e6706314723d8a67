// Walking over a convolution's geometry, and splitting it into simpler ones.
#pragma once

#include "runtime/conv_geometry.h"
#include "runtime/device.h"

namespace faltung::cpu {

/// Calls `f` with every index below `size`, in row-major order.
template <class F>
void for_each_point(const Dims& size, const F& f) {
  Dims i{};
  for (i[0] = 0; i[0] < size[0]; ++i[0]) {
    for (i[1] = 0; i[1] < size[1]; ++i[1]) {
      for (i[2] = 0; i[2] < size[2]; ++i[2]) {
        for (i[3] = 0; i[3] < size[3]; ++i[3]) f(static_cast<const Dims&>(i));
      }
    }
  }
}

/// The same for the start of every row.
template <class F>
void for_each_row(const Dims& size, const F& f) {
  for_each_point({size[0], size[1], size[2], 1}, f);
}

/// Calls `f` with the longest runs of elements that make up a part of a compact grid, in order.
template <class F>
void for_each_run(const Grid& grid, const F& f) {
  Dims starts = grid.size;
  Int length = grid.channels;
  for (int axis = kWidth; axis >= 0 && (starts[axis] == 1 || grid.stride[axis] == length); --axis)
    length *= std::exchange(starts[axis], 1);
  if (length == 0) return;
  for_each_point(starts, [&](const Dims& i) { f(Run{grid.at(i), grid.at(i) + length}); });
}

/// The pixels of the input that an output tile of this size spans, at most.
Int spanned_pixels(const ConvGeometry& geometry, const Dims& size);
/// Makes an output tile read a compact copy of the pixels that it spans.
void read_copy(ConvGeometry& output_tile, Int channels);

/// A depthwise convolution's filters as one group's, for packing them side by side.
DenseConv side_by_side(DenseConv depthwise);

/// The convolution that gives the pixels at `position` modulo the stride.
struct Phase {
  DenseConv conv;
  Dims position;
};

/// The input gradient of a convolution, as convolutions of stride 1 from dy to dx. So no zero is
/// ever inserted or multiplied. If dx has one channel, a run of phases that read the same pixels of
/// dy is one convolution, with a channel for each, if `joins_phases`.
std::vector<Phase> input_grad_phases(const DenseConv& forward, bool joins_phases = true);

/// A convolution of stride 1, as undilated ones on the interleaved grids of its height and width.
std::vector<DenseConv> dilation_phases(const DenseConv& dilated);

/// Fills table[tap * pixels + pixel] with the input pixel that each tap of each output pixel
/// reads, or with `padding`. `kernel` is that of the geometry, or a part of it.
template <class T>
void point_at_inputs(const ConvGeometry& s, const Dims& kernel, const T* x, const T* padding,
                     const T** table) {
  const Int width = s.out.size[kWidth];
  for_each_point(kernel, [&](const Dims& tap) {
    for_each_row(s.out.size, [&](const Dims& o) {
      Dims q{};
      bool inside = true;
      for (int axis = 0; axis <= kWidth; ++axis) {
        q[axis] = o[axis] * s.stride[axis] + tap[axis] * s.dilation[axis] - s.before[axis];
        inside &= axis == kWidth || (q[axis] >= 0 && q[axis] < s.in.size[axis]);
      }
      Int column = std::exchange(q[kWidth], 0);
      const Int row = inside ? s.in.at(q) : 0;
      const auto columns = static_cast<std::uint64_t>(inside ? s.in.size[kWidth] : 0);
      const Int pitch = s.in.stride[kWidth];
      const Int step = s.stride[kWidth];
      for (Int i = 0; i < width; ++i, column += step) {
        table[i] =
            static_cast<std::uint64_t>(column) < columns ? x + row + column * pitch : padding;
      }
      table += width;
    });
  });
}

/// Fills `offsets` with where each point below `size` lies in the grid, if they are `step` apart.
inline void list_offsets(const Grid& grid, const Dims& size, Dims step, Int* offsets) {
  for (int axis = 0; axis <= kWidth; ++axis) step[axis] *= grid.stride[axis];
  const Int width = size[kWidth];
  for_each_row(size, [&](const Dims& row) {
    const Int start = dot(row, step);
    for (Int i = 0; i < width; ++i) offsets[i] = start + i * step[kWidth];
    offsets += width;
  });
}

/// Fills `offsets` with where each pixel of the grid lies.
inline void list_pixels(const Grid& grid, Int* offsets) {
  const Int width = grid.size[kWidth];
  const Int pitch = grid.stride[kWidth];
  for_each_row(grid.size, [&](const Dims& row) {
    const Int start = grid.at(row);
    for (Int i = 0; i < width; ++i) offsets[i] = start + i * pitch;
    offsets += width;
  });
}

}  // namespace faltung::cpu
