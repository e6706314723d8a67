#include "functions/pool.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>

#include "functions/promote.h"
#include "functions/uint64.h"
#include "functions/windows.h"
#include "ops/conv.h"
#include "ops/map.h"

namespace faltung {
namespace {

Operand lowest(DType dtype) {
  if (dtype == DType::boolean) return false;
  return is_float(dtype) ? Operand(-HUGE_VAL) : type_info(dtype).lowest();
}

/// For each window, the element of `source` at the place where x has its first maximum.
Expr at_first_maximum(const Pool& op, const Expr& x, const Expr& source) {
  const Shape kernel = to_shape(op.kernel);
  const Expr values = windows(x, kernel, op.window, lowest(x.dtype()));
  // Padding must not win a tie with data of -Inf.
  const Shape plane = Activation{1, 1, spatial_shape(x, "x")}.shape(Channels::first);
  const Expr is_data = windows(ones(plane, DType::boolean), kernel, op.window, false);
  const ReduceOptions over_taps{.axis = -1, .keepdims = true};
  const Expr is_top = logical_or(equal(values, max(values, over_taps)), isnan(values));
  const Expr first = argmax(logical_and(is_top, is_data), over_taps);
  return squeeze(take_along_axis(windows(source, kernel, op.window, 0), first, -1), Axes{-1});
}

Expr to_channels_first(const Expr& x, Channels layout) {
  return layout == Channels::last ? moveaxis(x, -1, 1) : x;
}

Expr from_channels_first(const Expr& x, Channels layout) {
  return layout == Channels::last ? moveaxis(x, 1, -1) : x;
}

/// The window with the padding after it grown to hold the last, overhanging position.
Window with_overhang(Window window, const Shape& input, const Extents& kernel) {
  for (int i = 0; i < window.rank(); ++i) {
    const Size span = window.span(i, kernel[i]);
    const Size data_end = window.before[i] + input[i];
    const Size rounded_up = -floor_divide(span - data_end - window.after[i], window.stride[i]);
    const Size last = minimum(rounded_up, floor_divide(data_end - 1, window.stride[i]));
    window.after[i] = last * window.stride[i] + span - data_end;
  }
  return window;
}

struct Pooling {
  Pool op;
  Window declared;  ///< without an overhang
};

Pooling plan(bool is_max, const Expr& x, const PerAxis& window, const PoolOptions& options) {
  const Shape input = spatial_shape(x, "x");
  const Extents kernel = window.expand(input.size(), "window");
  if (std::ranges::min(kernel) < 1) fail<ShapeError>("the window {} is empty", kernel);
  const Window declared = Window::from(input, to_shape(kernel), options.stride.value_or(window),
                                       options.padding, options.dilation);
  return {{is_max, kernel, options.ceil_mode ? with_overhang(declared, input, kernel) : declared},
          declared};
}

/// How many positions of each window count toward its mean.
Operand divisor(const Pooling& pooling, const Expr& x, const PoolOptions& options) {
  const Window& declared = pooling.declared;
  const Shape none(declared.rank(), 0);
  const bool padded = declared.before != none || declared.after != none;
  if (!options.ceil_mode && (options.count_include_pad || !padded))
    return product(pooling.op.kernel);
  Pool counter = pooling.op;
  Shape plane = spatial_shape(x, "x");
  for (int i = 0; i < declared.rank() && options.count_include_pad; ++i) {
    plane[i] = plane[i] + declared.before[i] + declared.after[i];
    counter.window.before[i] = 0;
    counter.window.after[i] = counter.window.after[i] - declared.after[i];
  }
  return make(counter, {ones(Activation{1, 1, plane}.shape(Channels::first), x.dtype())});
}

}  // namespace

Type Pool::infer(Operands in) const {
  Activation sizes = Activation::of(in[0].shape(), layouts.x);
  sizes.spatial = window.output(sizes.spatial, to_shape(kernel));
  return {in[0].dtype(), sizes.shape(layouts.y)};
}

Exprs Pool::gradient(const Expr& y, const Expr& g) const {
  const Expr& x = operand(y);
  if (is_max) return {make(MaxPoolGrad{*this}, {x, y, g})};
  // A sum is a depthwise convolution with ones.
  Conv op{ConvPass::input_grad, window, 1, false, Algorithm::direct, spatial_shape(x, "x")};
  const Activation filters{x.shape(1), op.make_depthwise(x.shape(1)), to_shape(kernel)};
  return {make(op, {g, ones(filters.shape(Channels::first), g.dtype())}).reshape(x.shape())};
}

Expr Pool::expand(Operands in) const {
  const Expr x = to_channels_first(in[0], layouts.x);
  const Expr values = windows(x, to_shape(kernel), window, is_max ? lowest(x.dtype()) : 0);
  return from_channels_first((is_max ? max : sum)(values, {.axis = -1}), layouts.y);
}

Type MaxPoolGrad::infer(Operands in) {
  common_shape(in.last(2));
  return type_of(in[0]);
}

Exprs MaxPoolGrad::gradient(const Expr& dx, const Expr& g) const {
  return {{}, {}, at_first_maximum(pool, operand(dx), g)};
}

Expr MaxPoolGrad::expand(Operands in) const {
  const Expr x = to_channels_first(in[0], pool.layouts.x);
  const Expr source = stop_gradient(x);
  const Expr dy = to_channels_first(in[2], pool.layouts.x);
  return from_channels_first(vjp({at_first_maximum(pool, x, source)}, {source}, {dy})[0],
                             pool.layouts.x);
}

double Pool::flops(const Node& node) const {
  return static_cast<double>(element_count(node.type.shape).value()) *
         static_cast<double>(product(kernel));
}

Expr max_pool(const Expr& x, const PerAxis& window, const PoolOptions& options) {
  return in_context("max_pool", [&] {
    const Pool op = plan(true, x, window, options).op;
    return from_ordered(make(op, {ordered(x)}), x.dtype());
  });
}

Expr at_pooled_maximum(const Expr& x, const Expr& source, const PerAxis& window,
                       const PoolOptions& options) {
  return at_first_maximum(plan(true, x, window, options).op, x, source);
}

Expr sum_pool(const Expr& x, const PerAxis& window, const PoolOptions& options) {
  return in_context("sum_pool", [&] {
    const DType dtype = sum_type(x.dtype());
    return make(plan(false, x, window, options).op, {x.astype(compute_type(dtype))}).astype(dtype);
  });
}

Expr avg_pool(const Expr& x, const PerAxis& window, const PoolOptions& options) {
  return in_context("avg_pool", [&] {
    const Pooling pooling = plan(false, x, window, options);
    return in_real_type(
        x, [&](const Expr& v) { return make(pooling.op, {v}) / divisor(pooling, v, options); });
  });
}

Expr adaptive_avg_pool(const Expr& x, const PerAxis& size) {
  return in_context("adaptive_avg_pool", [&] {
    if (x.ndim() < 3) fail<ShapeError>("x is {}, but must be (N, C, spatial...)", x);
    const Extents sizes = size.expand(x.ndim() - 2, "size");
    if (std::ranges::min(sizes) < 1)
      fail<ShapeError>("the size is {}, but must be at least 1", sizes);
    if (std::ranges::max(sizes) == 1)
      return mean(x, {.axis = axis_range(2, x.ndim()), .keepdims = true});
    const Extents lengths = to_extents({x.shape().begin() + 2, x.shape().end()});
    Extents window;
    for (std::size_t i = 0; i < sizes.size(); ++i)
      window.push_back(lengths[i] % sizes[i] == 0 ? lengths[i] / sizes[i] : 1);
    Expr y = product(window) == 1 ? x : avg_pool(x, window);
    // Where the size does not divide the length, the windows differ and overlap.
    for (int axis = 2; axis < x.ndim(); ++axis) {
      const Int length = lengths[axis - 2], count = sizes[axis - 2];
      if (length % count == 0) continue;
      Exprs means;
      for (Int i = 0; i < count; ++i) {
        std::vector<Index> part(axis, Range{});
        part.emplace_back(Range{i * length / count, ceil_div((i + 1) * length, count)});
        means.push_back(mean(y[part], {.axis = axis, .keepdims = true}));
      }
      y = concat(means, axis);
    }
    return y;
  });
}

}  // namespace faltung
