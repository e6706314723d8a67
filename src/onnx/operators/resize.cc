// Resize, its forerunner Upsample, and GridSample.
#include "functions/resize.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

/// What becomes of one axis.
struct Target {
  int axis;
  Ratio scale;
  Size size;
  /// The ends of the region of interest, if there is one.
  Expr start{}, end{};
};

std::vector<double> numbers(Call& in, std::size_t i) {
  const Tensor wide = in.evaluate(floats(in, i)).astype(DType::float64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

void require_count(std::string_view what, const Size& count, std::size_t wanted) {
  if (count != wanted) fail<ModelError>("{} has {} entries, but must have {}", what, count, wanted);
}

std::vector<Target> by_scales(const Expr& x, const Axes& axes, const std::vector<double>& scales) {
  require_count("scales", scales.size(), axes.size());
  std::vector<Target> targets;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Ratio scale = to_ratio(scales[i]);
    targets.push_back({axes[i], scale, floor_divide(x.shape(axes[i]) * scale.output, scale.input)});
  }
  return targets;
}

std::vector<Target> by_sizes(const Expr& x, const Axes& axes, const Shape& sizes,
                             const std::string& policy) {
  require_count("sizes", sizes.size(), axes.size());
  if (std::ranges::any_of(sizes, provably_negative)) fail<ModelError>("sizes is {}", sizes);
  std::vector<Target> targets;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    targets.push_back({axes[i], {sizes[i], x.shape(axes[i])}, sizes[i]});
  }
  if (policy == "stretch" || targets.empty()) return targets;
  const auto before = [&](const Ratio& a, const Ratio& b) {
    const Int difference = (a.output * b.input - b.output * a.input).value();
    return policy == "not_larger" ? difference < 0 : difference > 0;
  };
  const Ratio scale = std::ranges::min(targets, before, &Target::scale).scale;
  if (scale.input == 0) fail<ShapeError>("{} has no aspect ratio", x);
  for (Target& target : targets) {
    target.scale = scale;
    target.size =
        floor_divide(2 * x.shape(target.axis) * scale.output + scale.input, 2 * scale.input);
  }
  return targets;
}

Positions positions(const Size& input, const Target& target, const std::string& mode) {
  const auto& [axis, scale, size, start, end] = target;
  const auto usual = [&target, &input](Coordinates kind) {
    return locate(input, target.size, target.scale, kind);
  };
  if (mode == "asymmetric") return usual(Coordinates::asymmetric);
  if (mode == "align_corners") return usual(Coordinates::align_corners);
  // 1 for an output of one position, and otherwise 0.
  const Size single = maximum(2 - size, 0);
  if (mode == "tf_crop_and_resize") {
    // As a blend of the two ends, so that rounding moves neither outside.
    const Size steps = size - 1 + 2 * single;
    const Expr done = arange(size) + single;
    return {(start * (steps - done) + end * done) * (input - 1), steps};
  }
  Positions at = usual(Coordinates::half_pixel);
  if (mode == "pytorch_half_pixel") at.numerator = at.numerator * (1 - single);
  if (mode == "tf_half_pixel_for_nn") at.numerator = at.numerator + scale.output;
  if (mode == "half_pixel_symmetric") {
    at.numerator = at.numerator + (input * scale.output - size * scale.input);
  }
  return at;
}

/// Interpolated values in the type of x. Integers are rounded, and saturate.
Expr restored(const Expr& y, DType dtype) {
  if (y.dtype() == dtype || is_float(dtype)) return y.astype(dtype);
  if (dtype == DType::uint64) return maximum(round(y), 0).astype(dtype);
  const ElementType& type = type_info(dtype);
  return clip(round(y).astype(DType::int64), type.lowest(), static_cast<Int>(type.highest()))
      .astype(dtype);
}

/// Opsets have gone back and forth between "linear" and "bilinear", and converters mix them up.
Interpolation interpolation(Call& in, const std::string& otherwise) {
  const std::vector<std::string> names = {"nearest", "linear", "cubic", "bilinear", "bicubic"};
  const std::string name = in.find<std::string>("mode") ? in.choice("mode", names) : otherwise;
  if (name == "nearest") return Interpolation::nearest;
  return name.ends_with("linear") ? Interpolation::linear : Interpolation::cubic;
}

struct Method {
  Resampling filter;
  std::string coordinates = "asymmetric";
  bool antialias = false;
  double outside = 0;
};

Expr resized(const Expr& x, std::vector<Target> targets, const Method& method) {
  Resampling filter = method.filter;
  const bool blends = filter.mode != Interpolation::nearest;
  Expr y = blends ? x.astype(compute_type(real_type(x.dtype()))) : x;
  Expr inside;
  // The last axis has the shortest runs of memory, so it goes while an enlarged image is smallest.
  std::ranges::sort(targets, std::greater{}, &Target::axis);
  for (const Target& target : targets) {
    const Size& input = x.shape(target.axis);
    if (target.scale.output == target.scale.input && !target.start) continue;
    const Positions at = positions(input, target, method.coordinates);
    filter.scale = method.antialias ? target.scale : Ratio{1, 1};
    y = resample(y, target.axis, at, filter);
    if (!target.start) continue;
    Shape line(x.ndim(), 1);
    line[target.axis] = target.size;
    const Expr here =
        equal(at.numerator, clip(at.numerator, 0, (input - 1) * at.denominator)).reshape(line);
    inside = inside ? logical_and(inside, here) : here;
  }
  return restored(inside ? where(inside, y, method.outside) : y, x.dtype());
}

/// Upsample, and Resize at opset 10.
Expr upsample(Call& in) {
  const Expr x = in[0];
  std::vector<double> scales;
  if (in.opset() < 7 && !in.find<std::vector<float>>("scales")) {
    scales = {1, 1, in.get<double>("height_scale"), in.get<double>("width_scale")};
  } else if (in.opset() < 9 || !in.has(1)) {
    std::ranges::copy(in.get<std::vector<float>>("scales"), std::back_inserter(scales));
  } else {
    scales = numbers(in, 1);
  }
  const Interpolation mode = interpolation(in, "nearest");
  if (mode == Interpolation::cubic) fail<ModelError>("the mode cubic needs opset 11");
  // The specification of the time does not say how to round. Its examples round up when shrinking.
  Method method;
  method.filter.mode = mode;
  Expr y = x;
  for (const Rounding rounding : {Rounding::ceil, Rounding::floor}) {
    std::vector<Target> targets = by_scales(x, axis_range(0, x.ndim()), scales);
    std::erase_if(targets, [&](const Target& target) {
      return (scales[target.axis] < 1) != (rounding == Rounding::ceil);
    });
    method.filter.rounding = rounding;
    y = resized(y, targets, method);
  }
  return y;
}

Method method_of(Call& in) {
  Method method;
  method.filter = {
      .mode = interpolation(in, "nearest"),
      .rounding = enumerator<Rounding>(
          in, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .cubic_a = in.real("cubic_coeff_a", -0.75),
      .inside_only = in.flag("exclude_outside")};
  // Opset 13 dropped the last, but converters go on writing it.
  method.coordinates =
      in.choice("coordinate_transformation_mode",
                {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric",
                 "tf_crop_and_resize", "half_pixel_symmetric", "tf_half_pixel_for_nn"});
  method.antialias = in.flag("antialias");
  method.outside = in.real("extrapolation_value", 0);
  return method;
}

Expr resize_operator(Call& in) {
  if (in.opset() < 11) return upsample(in);
  const Expr x = in[0];
  const Method method = method_of(in);
  Axes axes = axis_range(0, x.ndim());
  std::string policy = "stretch";
  if (in.opset() >= 18) {
    if (const auto given = in.find<Extents>("axes")) axes = to_axes(to_shape(*given), x.ndim());
    policy = in.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  }
  const bool has_scales = is_given(in, 2);
  if (!has_scales && !is_given(in, 3)) fail<ModelError>("give either scales or sizes");
  std::vector<Target> targets =
      has_scales ? by_scales(x, axes, numbers(in, 2)) : by_sizes(x, axes, in.sizes(3), policy);

  if (has_scales && is_given(in, 3) && !std::ranges::equal(targets, in.sizes(3), {}, &Target::size))
    fail<ModelError>("give either scales or sizes, or both so that they agree");

  if (is_given(in, 1) && method.coordinates == "tf_crop_and_resize") {
    const std::size_t count = targets.size();
    const Expr roi = expect_shape(floats(in, 1), {2 * count}, "roi").astype(DType::float32);
    for (std::size_t i = 0; i < count; ++i) {
      targets[i].start = roi[{i}];
      targets[i].end = roi[{count + i}];
    }
  } else if (method.coordinates == "tf_crop_and_resize") {
    fail<ModelError>("tf_crop_and_resize needs a roi");
  }
  return resized(x, targets, method);
}

Expr sample_grid(Call& in) {
  const GridSampleOptions options{
      interpolation(in, "linear"),
      enumerator<GridPadding>(in, "padding_mode", {"zeros", "border", "reflection"}),
      in.flag("align_corners")};
  const Expr x = in[0];
  // float32 cannot hold every wide integer.
  const bool is_wide = !is_float(x.dtype()) && item_size(x.dtype()) > 1;
  return grid_sample(is_wide ? x.astype(DType::float64) : x, in[1], options).astype(x.dtype());
}

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", 10, "os", resize_operator},
      {"Upsample", 1, "os", upsample},
      {"GridSample", 16, "o", sample_grid},
      {"com.microsoft.GridSample", 1, "o", sample_grid},
  };
}

}  // namespace faltung::onnx
