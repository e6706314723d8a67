// Sampling an image at points that are data. Each tap gathers whole pixels of a channels-last copy.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "functions/resize.h"
#include "ops/window.h"

namespace faltung {
namespace {

/// For every point: a pixel that it reads, whether the image has that, and with what weight.
struct Tap {
  Expr index, inside, weight;
};

Tap tap_at(const Expr& position, const Expr& weight, const Size& size,
           const GridSampleOptions& options) {
  const Expr index = position.astype(DType::int64);
  if (options.padding_mode == GridPadding::reflection) {
    // The mirrors stand on the outermost pixels' centres, or else on their edges.
    const Int repeated = options.align_corners ? 0 : 1;
    const Size period = 2 * (size - 1 + repeated);
    const Expr phase = remainder(index, period);
    return {minimum(phase, (period - repeated) - phase), full({}, true), weight};
  }
  const Expr clipped = clip(index, 0, size - 1);
  const bool has_outside = options.padding_mode == GridPadding::zeros;
  return {clipped, has_outside ? equal(index, clipped) : full({}, true), weight};
}

std::vector<Tap> taps_along(const Expr& coordinate, const Size& size,
                            const GridSampleOptions& options) {
  // Beyond this, a float32 has no fraction, and Inf would give the weights NaN.
  constexpr double kFar = 0x1p30;
  const Expr position = clip(options.align_corners ? (coordinate + 1) * 0.5 * (size - 1)
                                                   : ((coordinate + 1) * size - 1) * 0.5,
                             -kFar, kFar);
  if (options.mode == Interpolation::nearest) {
    const Expr whole = round(position);
    return {tap_at(whole, where(isnan(whole), whole, 1), size, options)};
  }
  const Expr left = floor(position);
  const Expr t = position - left;
  // Written out, so that a point on a pixel has the slope toward the next one.
  if (options.mode == Interpolation::linear) {
    return {tap_at(left, 1 - t, size, options), tap_at(left + 1, t, size, options)};
  }
  std::vector<Tap> taps;
  for (const int offset : {-1, 0, 1, 2}) {
    taps.push_back(
        tap_at(left + offset, tap_weight(t - offset, options.mode, -0.75), size, options));
  }
  return taps;
}

}  // namespace

Expr grid_sample(const Expr& x, const Expr& grid, const GridSampleOptions& options) {
  return in_context("grid_sample", [&] {
    const Shape image = spatial_shape(x, "x");
    if (contains(image, Size(0))) fail<ShapeError>("x is {}, which has no pixels", x);
    if (grid.ndim() != x.ndim() || !is_float(grid.dtype())) {
      fail<ShapeError>("the grid is {}, but must be floats with as many axes as {}", grid, x);
    }
    const Size& batch = x.shape(0);
    Shape shape = grid.shape();
    shape.front() = batch;
    shape.back() = image.size();
    const Size count = element_count({shape.begin() + 1, shape.end() - 1});
    const DType dtype = real_type(x.dtype());
    const Expr points = expect_shape(grid, shape, "the grid")
                            .astype(compute_type(dtype))
                            .reshape({batch, count, image.size()});

    std::vector<Tap> taps{{full({}, 0), full({}, true), full({}, 1, points.dtype())}};
    for (std::size_t axis = 0; axis < image.size(); ++axis) {
      const Expr coordinate = points[{Ellipsis{}, Size(image.size() - 1 - axis), NewAxis{}}];
      const std::vector<Tap> inner = taps_along(coordinate, image[axis], options);
      for (const Tap& a : std::exchange(taps, {})) {
        for (const Tap& b : inner) {
          taps.push_back({a.index * image[axis] + b.index, logical_and(a.inside, b.inside),
                          a.weight * b.weight});
        }
      }
    }

    // Taps outside read a further pixel of zeros, as a weight of 0 would not hide an Inf.
    const Size area = element_count(image);
    const Expr pixels =
        pad(moveaxis(x, 1, -1).reshape({batch, area, x.shape(1)}), {{0, 0}, {0, 1}, {0, 0}})
            .astype(points.dtype());
    Expr y;
    for (const Tap& tap : taps) {
      const Expr term = take_along_axis(pixels, where(tap.inside, tap.index, area), 1) * tap.weight;
      y = y ? y + term : term;
    }
    shape.back() = x.shape(1);
    return moveaxis(y.reshape(shape), -1, 1).astype(dtype);
  });
}

}  // namespace faltung
