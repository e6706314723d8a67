// Pooling over regions of interest, as a two-stage detector's second stage does.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "onnx/operators/taps.h"

namespace faltung::onnx {
namespace {

/// The largest of the counts, from 1 to `limit`. Where the graph cannot wait for data, the limit.
Size most_of(Call& in, const Expr& counts, const Size& limit) {
  const Expr flat = counts.reshape({element_count(counts.shape())}).astype(DType::int64);
  const Expr most = minimum(max(concat({flat, full({1}, 1)})), limit);
  return in.can_evaluate(most) ? Size(one_integer(in, most, "the count")) : limit;
}

/// From the taps of each region's rows and columns of bins, which are (regions, bins, taps).
Expr pool_regions(const Expr& x, const Expr& images, const Taps& down, const Taps& across,
                  bool takes_maximum) {
  const auto lifted = [](const Taps& taps, int axis) {
    return Taps{expand_dims(taps.index, {axis}), expand_dims(taps.weight, {axis})};
  };
  const Expr checked = take(arange(x.shape(0)), from_zero(images, x.shape(0)));
  const Taps taps = Taps::at(expand_dims(checked, {1, 2}), x.dtype())
                        .times(lifted(down, 2), x.shape(2))
                        .times(lifted(across, 1), x.shape(3));
  const Expr pixels =
      moveaxis(x, 1, -1).reshape({x.shape(0) * x.shape(2) * x.shape(3), x.shape(1)});
  if (!takes_maximum) return moveaxis(taps.sums(pixels), -1, 1);
  const Expr terms = WeightedRows::pick(pixels, taps.index) * expand_dims(taps.weight, {-1});
  return moveaxis(max(terms, {.axis = 3}), -1, 1);
}

Expr feature_map(Call& in) {
  with_axes(in, 0, 4);
  return floats(in, 0);
}

/// One coordinate of every region, as (regions, 1, 1).
Expr coordinate(const Expr& regions, Int i) { return regions[{Range{}, i, NewAxis{}, NewAxis{}}]; }

struct Alignment {
  /// The samples along each side of a bin, or 0 for about one in each pixel.
  Int ratio;
  bool takes_maximum;

  Taps along(Call& in, const Expr& start, const Expr& extent, Int bins, const Size& size) const {
    const Expr bin = extent / bins;
    const Expr first = start + counting(bins, 1, 3) * bin;
    const Expr count = ratio > 0 ? full({}, ratio, bin.dtype()) : ceil(bin);
    const Expr spacing = bin / maximum(count, 1);
    Expr j =
        counting(ratio > 0 ? ratio : most_of(in, count, 2 * size + 8), 2, 3).astype(bin.dtype());
    // These samples lie over half a pixel apart, so only so many can fall inside the image.
    if (ratio == 0)
      j = j + maximum(floor((-1 - first) / maximum(spacing, 0.5)) - 2, 0) * greater(count, 1);
    // Repeating the last changes no maximum.
    if (takes_maximum) j = minimum(j, maximum(count, 1) - 1);
    const Expr position = first + (j + 0.5) * spacing;
    const Expr inside = logical_and(less(j, count), equal(position, clip(position, -1, size)));
    const Expr clipped = where(inside, clip(position, 0, size - 1), 0);
    const Expr low = floor(clipped).astype(DType::int64);
    const Expr share = clipped - floor(clipped);
    const Expr weights = concat({1 - share, share}, 2);
    return {concat({where(inside, low, -1), where(inside, minimum(low + 1, size - 1), -1)}, 2),
            takes_maximum ? weights : weights / maximum(count, 1)};
  }
};

Expr roi_align(Call& in) {
  const Expr x = feature_map(in);
  const Size count = with_axes(in, 1, 2).shape(0);
  const std::string mode = "coordinate_transformation_mode";
  // Opset 10 has no attribute for this, but some exporters write it all the same.
  const bool is_centred = (in.find<std::string>(mode) || in.opset() >= 16) &&
                          in.choice(mode, {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Expr corners = expect_shape(floats(in, 1), {count, 4}, "rois").astype(x.dtype()) *
                           in.real("spatial_scale", 1) -
                       (is_centred ? 0.5 : 0);
  const Alignment alignment{std::max<Int>(in.integer("sampling_ratio", 0), 0),
                            in.choice("mode", {"avg", "max"}) == "max"};
  const auto along = [&](int i, const std::string& name) {
    const Expr extent = coordinate(corners, i + 2) - coordinate(corners, i);
    return alignment.along(in, coordinate(corners, i), is_centred ? extent : maximum(extent, 1),
                           in.find<Int>(name) ? positive(in, name) : 1, x.shape(3 - i));
  };
  const Taps down = along(1, "output_height");
  const Taps across = along(0, "output_width");
  return pool_regions(x, expect_shape(integers(in, 2), {count}, "batch_indices"), down, across,
                      alignment.takes_maximum);
}

Expr max_roi_pool(Call& in) {
  const Expr x = feature_map(in);
  const Expr regions = expect_shape(floats(in, 1), {with_axes(in, 1, 2).shape(0), 5}, "rois");
  in.get<Extents>("pooled_shape");
  const Extents bins = list(in, "pooled_shape", 2, 1);
  const Expr scaled = regions * in.real("spatial_scale", 1);
  const Expr corners = sign(scaled) * floor(abs(scaled) + 0.5);
  const auto along = [&](int i) {
    const Size& size = x.shape(3 - i);
    const Expr start = coordinate(corners, 1 + i);
    const Expr bin = maximum(coordinate(corners, 3 + i) - start + 1, 1) / bins[1 - i];
    const Expr number = counting(bins[1 - i], 1, 3);
    const Expr first = clip(floor(number * bin) + start, 0, size).astype(DType::int64);
    const Expr end = clip(ceil((number + 1) * bin) + start, 0, size).astype(DType::int64);
    const Expr pixels = minimum(first + counting(most_of(in, end - first, size), 2, 3), end - 1);
    return Taps{where(less(first, end), pixels, -1), ones(pixels.shape(), x.dtype())};
  };
  const Taps down = along(1);
  const Taps across = along(0);
  return pool_regions(x, regions[{Range{}, 0}].astype(DType::int64), down, across, true);
}

}  // namespace

Operators region_operators() {
  return {
      {"RoiAlign", 10, "-s", roi_align},
      {"MaxRoiPool", 1, "-s", max_roi_pool},
  };
}

}  // namespace faltung::onnx
