// Operators that move pixels to computed places.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "onnx/operators/taps.h"
#include "ops/window.h"

namespace faltung::onnx {
namespace {

/// Where the taps of a sliding window lie in an image.
struct Sliding {
  Shape places;
  /// For each axis, the coordinate of every (place, tap), which is negative in the padding before.
  std::vector<Expr> coordinates;

  Sliding(Call& in, const Shape& image, const Shape& kernel) {
    const std::size_t rank = image.size();
    if (kernel.size() != rank)
      fail<ShapeError>("the window {} does not suit the image {}", kernel, image);
    const Extents strides = list(in, "strides", rank, 1);
    const Extents dilations = list(in, "dilations", rank, 1);
    const Extents pads = list(in, "pads", 2 * rank, 0);
    for (std::size_t i = 0; i < rank; ++i) {
      const Size room = image[i] + pads[i] + pads[rank + i] - (kernel[i] - 1) * dilations[i] - 1;
      if (provably_negative(room) || provably_less(kernel[i], 1))
        fail<ShapeError>("the window {} does not fit the image {}", kernel, image);
      places.push_back(floor_divide(room, strides[i]) + 1);
    }
    coordinates = unravel(counting(element_count(places), 0, 2), places);
    const std::vector<Expr> taps = unravel(arange(element_count(kernel)), kernel);
    for (std::size_t i = 0; i < rank; ++i)
      coordinates[i] = coordinates[i] * strides[i] - pads[i] + taps[i] * dilations[i];
  }
};

Expr col2im(Call& in) {
  const Expr x = with_axes(in, 0, 3);
  Shape shape = in.sizes(1);
  const Shape block = in.sizes(2);
  check_limits(shape);
  const Sliding window(in, shape, block);
  const Size area = element_count(shape);
  Expr pixel = zeros({1, 1}, DType::int64);
  Expr inside = full({}, true);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const Expr& at = window.coordinates[i];
    pixel = pixel * shape[i] + at;
    inside = logical_and(inside, equal(at, clip(at, 0, shape[i] - 1)));
  }
  const Size taps = element_count(block);
  const Size channels = floor_divide(x.shape(1), taps);
  const Size terms = taps * element_count(window.places);
  const Expr columns =
      expect_shape(x, {x.shape(0), channels * taps, element_count(window.places)}, "the input");
  // The padding's share goes to a further pixel.
  const Expr targets = where(inside, pixel, area).transpose().reshape({1, 1, terms});
  const Expr sums =
      put_along_axis(zeros({x.shape(0), channels, area + 1}, x.dtype()), targets,
                     columns.reshape({x.shape(0), channels, terms}), 2, {PutMode::add});
  shape.insert(shape.begin(), {x.shape(0), channels});
  return sums[{Ellipsis{}, Range{0, area}}].reshape(shape);
}

/// The two pixels around each position on an axis of `size`.
Taps linear_taps(const Expr& position, const Size& size) {
  const Expr clipped = expand_dims(clip(position, -2, size + 1), {-1});
  const Expr share = clipped - floor(clipped);
  const Expr index = floor(clipped).astype(DType::int64) + arange(2);
  return {where(equal(index, clip(index, 0, size - 1)), index, WeightedRows::kOutside),
          concat({1 - share, share}, -1)};
}

/// Samples the image into the rows of a matrix, as im2col does, and multiplies.
Expr deform_conv(Call& in) {
  const Expr x = floats(in, 0);
  const Shape image = spatial_shape(x, "x");
  in.accept("kernel_shape");
  const Shape kernel = spatial_shape(in[1], "w");
  const Sliding window(in, image, kernel);
  const auto divisor = [&](const std::string& name, const Size& total) {
    const Int parts = in.find<Int>(name) ? positive(in, name) : 1;
    if (provably_differ(floor_divide(total, parts) * parts, total))
      fail<ShapeError>("{} is {}, which does not divide {} channels", name, parts, total);
    return parts;
  };
  const Size& n = x.shape(0);
  const Size& channels = x.shape(1);
  const Size outputs = in[1].shape(0);
  const Int fields = divisor("offset_group", channels);
  const Int groups = divisor("group", channels);
  divisor("group", outputs);
  const Size taps = element_count(kernel);
  const Size places = element_count(window.places);
  // As (value, image, place, tap, field).
  const auto per_tap = [&](std::size_t i, std::size_t values, const std::string& what) {
    Shape shape = window.places;
    shape.insert(shape.begin(), {n, fields * taps * values});
    return expect_shape(in[i], shape, what)
        .reshape({n, fields, taps, values, places})
        .transpose({3, 0, 4, 2, 1});
  };

  const Expr offsets = per_tap(2, image.size(), "offset");
  Taps all = Taps::at(counting(n, 0, 4), x.dtype());
  for (std::size_t i = 0; i < image.size(); ++i)
    all = all.times(linear_taps(expand_dims(window.coordinates[i], {2}) + offsets[{i}], image[i]),
                    image[i]);
  all = all.times(Taps::at(counting(fields, 3, 4), x.dtype()), fields);
  if (in.has(4)) all.weight = all.weight * expand_dims(per_tap(4, 1, "mask")[{0}], {-1});
  const Expr pixels = moveaxis(x, 1, -1).reshape(
      {n * element_count(image) * fields, floor_divide(channels, fields)});

  const Size inputs = floor_divide(channels, groups);
  const Expr rows = moveaxis(all.sums(pixels).reshape({n * places, taps, groups, inputs}), 2, 0);
  Shape filters = kernel;
  filters.insert(filters.begin(), {outputs, inputs});
  const Size each = floor_divide(outputs, groups);
  const Expr w = expect_shape(in[1], filters, "w")
                     .reshape({groups, each, inputs, taps})
                     .transpose({0, 3, 2, 1});
  const Expr product = matmul(rows.reshape({groups, n * places, taps * inputs}),
                              w.reshape({groups, taps * inputs, each}));
  Shape shape = window.places;
  shape.insert(shape.begin(), n);
  shape.push_back(outputs);
  const Expr y = swapaxes(product, 0, 1).reshape(shape);
  return moveaxis(in.has(3) ? y + expect_shape(in[3], {outputs}, "the bias") : y, -1, 1);
}

Expr affine_grid(Call& in) {
  Shape shape = in.sizes(1);
  const int rank = static_cast<int>(shape.size()) - 2;
  if (rank != 2 && rank != 3) fail<ShapeError>("size is {}, but must have 4 or 5 entries", shape);
  check_limits(shape);
  const Expr theta = expect_shape(floats(in, 0), {shape[0], rank, rank + 1}, "theta");
  const bool on_corners = in.flag("align_corners");
  const Axes pixels = axis_range(1, 1 + rank);
  Expr grid = expand_dims(theta[{Ellipsis{}, rank}], pixels);
  for (int i = 0; i < rank; ++i) {
    const Size& size = shape[2 + i];
    const Expr steps = counting(size, 1 + i, 2 + rank).astype(theta.dtype()) * 2;
    const Expr at = (on_corners ? steps / maximum(size - 1, 1) : (steps + 1) / size) - 1;
    grid = grid + at * expand_dims(theta[{Ellipsis{}, rank - 1 - i}], pixels);
  }
  return grid;
}

}  // namespace

Operators warp_operators() {
  return {
      {"AffineGrid", 20, "os", affine_grid},
      {"Col2Im", 18, "os", col2im},
      {"DeformConv", 19, "-w-w-", deform_conv},
  };
}

}  // namespace faltung::onnx
