// Picking, joining and padding.
#include "functions/indexing.h"

#include <faltung/array.h>

#include <algorithm>

#include "graph/node.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

using Sides = std::vector<std::pair<Size, Size>>;

bool is_known(const Value& x) {
  return x.host() != nullptr && std::ranges::all_of(x.host()->elements, &Size::known);
}

/// `axes` counted from the first; without them, the first `count`.
Axes axes_or_leading(const std::optional<Shape>& axes, std::size_t count, int ndim) {
  Shape leading;
  for (std::size_t i = 0; i < count; ++i) leading.emplace_back(i);
  return to_axes(axes.value_or(leading), ndim);
}

Value gather(Call& in) {
  const Value& x = in.value(0);
  const Value& indices = in.value(1);
  const int axis = to_axis(in.integer("axis", 0), x.ndim());
  Expr y = take(x.expr(), indices.expr(), axis);
  const Size size = x.shape()[axis];
  if (!is_known(indices) || !size.known()) return y;
  for (const Int i : to_extents(indices.host()->elements)) {
    if (provably_less(i, -size) || !provably_less(i, size)) {
      fail<ShapeError>("index {} is out of range for axis {} of {}", i, axis, x.expr());
    }
  }
  if (x.host() == nullptr || !HostArray::suits(y.dtype(), y.shape())) return y;
  return HostArray::generate(y.dtype(), to_extents(y.shape()), [&](Extents index) {
    const auto first = index.begin() + axis;
    const auto last = first + indices.ndim();
    const Int picked = indices.host()->at({first, last}).value();
    index.insert(index.erase(first, last), picked < 0 ? picked + size.value() : picked);
    return x.host()->at(index);
  });
}

Value slice(Call& in) {
  const Value& x = in.value(0);
  const Shape shape = x.shape();
  const Shape starts = Call::required(in.moved_to_input("starts", 10, 1), "starts");
  const Shape ends = Call::required(in.moved_to_input("ends", 10, 2), "ends");
  const Axes axes = axes_or_leading(in.moved_to_input("axes", 10, 3), starts.size(), x.ndim());
  const Shape steps = in.opset() >= 10 && in.has(4) ? in.sizes(4) : Shape(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    fail<ModelError>("starts {}, ends {} and steps {} must each have {} entries", starts, ends,
                     steps, axes.size());
  }
  std::vector<Index> ranges(shape.size(), Range{});
  Shape first(shape.size(), 0);
  Extents stride(shape.size(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size& size = shape[axes[i]];
    Range range{starts[i], ends[i], steps[i].value()};
    // Unlike in Python, a start before the beginning is the first element in both directions.
    if (range.step < 0) range.start = maximum(resolve({starts[i], {}, -1}, size).first, 0);
    ranges[axes[i]] = range;
    const Selection run = resolve(range, size);
    first[axes[i]] = run.first;
    stride[axes[i]] = run.step;
  }
  Expr y = x.expr()[ranges];
  if (x.host() == nullptr || !HostArray::suits(y.dtype(), y.shape()) ||
      !std::ranges::all_of(first, &Size::known)) {
    return y;
  }
  return HostArray::generate(y.dtype(), to_extents(y.shape()), [&](Extents index) {
    for (std::size_t i = 0; i < index.size(); ++i) {
      index[i] = first[i].value() + stride[i] * index[i];
    }
    return x.host()->at(index);
  });
}

Value concatenate(Call& in) {
  const int axis = to_axis(in.get<Int>("axis"), in.value(0).ndim());
  std::vector<Expr> parts;
  bool on_host = true;
  for (std::size_t i = 0; i < in.input_count(); ++i) {
    parts.push_back(in[i]);
    on_host = on_host && in.value(i).host() != nullptr;
  }
  Expr y = concat(parts, axis);
  if (!on_host || !HostArray::suits(y.dtype(), y.shape())) return y;
  return HostArray::generate(y.dtype(), to_extents(y.shape()), [&](Extents index) {
    for (std::size_t i = 0;; ++i) {
      const HostArray& part = *in.value(i).host();
      if (index[axis] < part.shape[axis]) return part.at(index);
      index[axis] -= part.shape[axis];
    }
  });
}

PadOptions pad_options(Call& in) {
  PadOptions options{enumerator<PadMode>(in, "mode", {"constant", "edge", "reflect", "wrap"})};
  if (in.opset() >= 11 && in.has(2)) {
    if (element_count(in[2].shape()) != 0) options.constant_values = one_element(in, 2);
  } else if (const std::optional<double> value = in.find<double>("value")) {
    options.constant_values = *value;
  }
  return options;
}

/// x without as many elements at each side as its pads are negative.
Expr crop(const Expr& x, const Sides& pads) {
  std::vector<Index> kept;
  bool crops = false;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const Size start = maximum(-pads[axis].first, 0);
    const Size stop = x.shape(axis) - maximum(-pads[axis].second, 0);
    if (provably_negative(stop - start)) fail<ShapeError>("the pads crop more than all of {}", x);
    crops = crops || stop - start != x.shape(axis);
    kept.emplace_back(Range{start, stop});
  }
  return crops ? x[kept] : x;
}

Expr pad_or_crop(Call& in) {
  const Expr x = in[0];
  const Shape given = Call::required(in.moved_to_input("pads", 11, 1), "pads");
  const bool has_axes = in.opset() >= 18 && in.has(3);
  const Axes axes =
      axes_or_leading(has_axes ? std::optional(in.sizes(3)) : std::nullopt, x.ndim(), x.ndim());
  if (given.size() != 2 * axes.size()) {
    fail<ModelError>("pads {} must have two entries for each of {} axes", given, axes.size());
  }
  Sides pads(x.ndim(), {0, 0});
  Sides widths = pads;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto [before, after] = pads[axes[i]] = {given[i], given[i + axes.size()]};
    widths[axes[i]] = {maximum(before, 0), maximum(after, 0)};
  }
  // A crop may reach into a constant border. The other modes repeat only what it leaves.
  const PadOptions options = pad_options(in);
  return options.mode == PadMode::constant ? crop(pad(x, widths, options), pads)
                                           : pad(crop(x, pads), widths, options);
}

Expr center_crop_pad(Call& in) {
  const Expr x = in[0];
  const Shape sizes = in.sizes(1);
  const std::optional<Extents> given = in.find<Extents>("axes");
  const Axes axes =
      axes_or_leading(given ? std::optional(to_shape(*given)) : std::nullopt, x.ndim(), x.ndim());
  if (sizes.size() != axes.size() || std::ranges::any_of(sizes, provably_negative))
    fail<ShapeError>("the shape {} does not suit {} axes of {}", sizes, axes.size(), x);
  Sides widths(x.ndim(), {0, 0});
  Sides cuts = widths;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size more = maximum(sizes[i] - x.shape(axes[i]), 0);
    const Size fewer = maximum(x.shape(axes[i]) - sizes[i], 0);
    widths[axes[i]] = {floor_divide(more, 2), more - floor_divide(more, 2)};
    cuts[axes[i]] = {-floor_divide(fewer, 2), floor_divide(fewer, 2) - fewer};
  }
  return pad(crop(x, cuts), widths);
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", 1, "os", gather},
      {"Slice", 1, "os", slice},
      {"Concat", 4, "o", concatenate},
      {"Pad", 2, "os", pad_or_crop},
      {"CenterCropPad", 18, "os", center_crop_pad},
  };
}

}  // namespace faltung::onnx
