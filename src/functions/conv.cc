// The convolution family, from the three primitives.
#include "ops/conv.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "functions/windows.h"
#include "ops/movement.h"

namespace faltung {
namespace {

Conv describe(ConvPass pass, const Shape& input, const Shape& kernel, const ConvOptions& options) {
  if (options.groups < 1) fail<ShapeError>("groups is {}, but must be at least 1", options.groups);
  Conv op{pass, Window::from(input, kernel, options.stride, options.padding, options.dilation),
          options.groups, options.flip, options.algorithm};
  if (pass != ConvPass::forward) op.result_size = pass == ConvPass::input_grad ? input : kernel;
  return op;
}

Expr apply(const Conv& op, const Expr& a, const Expr& b, const Expr& bias = {}) {
  const DType dtype = real_type(result_type(Exprs{a, b, bias}));
  const DType compute = compute_type(dtype);
  const Expr y = make(op, {a.astype(compute), b.astype(compute)});
  return (bias ? y + per_channel(bias.astype(compute), y, "the bias") : y).astype(dtype);
}

/// Multiplies windows of (N, C, output..., taps) by filters of (M, positions, C / groups, taps).
/// Gives (groups, positions, N, M / groups).
Expr filter_positions(const Expr& patches, const Expr& w, const Size& groups) {
  const Size& positions = w.shape(1);
  const Size depth = w.shape(2) * w.shape(3);
  const Size width = floor_divide(w.shape(0), groups);
  const Size& batch = patches.shape(0);
  const Expr rows = patches.reshape({batch, groups, w.shape(2), positions, w.shape(3)})
                        .transpose({1, 3, 0, 2, 4})
                        .reshape({groups, positions, batch, depth});
  return matmul(rows, w.reshape({groups, width, positions, depth}).transpose({0, 2, 3, 1}));
}

Expr unshared_product(const Expr& x, const Expr& w, const Shape& kernel, const Conv& op) {
  if (!element_count(kernel).known()) {
    return filter_positions(windows(x, kernel, op.window, 0), w, op.groups);
  }
  // A tap at a time, so that no value is larger than x, w or the result.
  Expr total;
  Int flat = 0;
  for_each_index(to_extents(kernel), [&](const Extents& tap) {
    Window shifted = op.window;
    for (int i = 0; i < shifted.rank(); ++i) {
      shifted.before[i] = shifted.before[i] - tap[i] * shifted.dilation[i];
      shifted.after[i] = shifted.after[i] - (kernel[i] - 1 - tap[i]) * shifted.dilation[i];
    }
    const Expr term = filter_positions(windows(x, Shape(kernel.size(), 1), shifted, 0),
                                       w[{Ellipsis{}, Range{flat, flat + 1}}], op.groups);
    total = flat++ == 0 ? term : total + term;
  });
  return total;
}

}  // namespace

Expr conv(const Expr& x, const Expr& w, const ConvOptions& options) {
  return conv(x, w, Expr(), options);
}

Expr conv(const Expr& x, const Expr& w, const Expr& bias, const ConvOptions& options) {
  return in_context("conv", [&] {
    const Shape input = spatial_shape(x, "x");
    return apply(describe(ConvPass::forward, input, spatial_shape(w, "w"), options), x, w, bias);
  });
}

Expr conv_input_grad(const Expr& dy, const Expr& w, const Shape& input_size,
                     const ConvOptions& options) {
  return in_context("conv_input_grad", [&] {
    return apply(describe(ConvPass::input_grad, input_size, spatial_shape(w, "w"), options), dy, w);
  });
}

Expr conv_weight_grad(const Expr& x, const Expr& dy, const Shape& kernel_size,
                      const ConvOptions& options) {
  return in_context("conv_weight_grad", [&] {
    const Shape input = spatial_shape(x, "x");
    return apply(describe(ConvPass::weight_grad, input, kernel_size, options), x, dy);
  });
}

Expr conv_transpose(const Expr& x, const Expr& w, const Expr& bias, const PerAxis& output_padding,
                    const ConvOptions& options) {
  return in_context("conv_transpose", [&] {
    const Shape input = spatial_shape(x, "x");
    const Shape kernel = spatial_shape(w, "w");
    const Extents extra = output_padding.expand(input.size(), "output_padding");
    const Extents stride = options.stride.expand(input.size(), "stride");
    Shape scaled = input;
    for (std::size_t i = 0; i < input.size(); ++i) scaled[i] = input[i] * stride[i];
    Conv op = describe(ConvPass::input_grad, scaled, kernel, options);
    const Padding::Mode mode = options.padding.mode();
    if (mode == Padding::Mode::same || mode == Padding::Mode::causal) {
      if (std::ranges::any_of(extra, [](Int each) { return each != 0; })) {
        fail<ShapeError>("same and causal padding fix the size, so output_padding must be 0");
      }
      return apply(op, x, w, bias);
    }
    for (int i = 0; i < op.window.rank(); ++i) {
      if (extra[i] < 0) fail<ShapeError>("output_padding {} is negative", extra);
      op.window.after[i] = op.window.after[i] - extra[i];
      op.result_size[i] = scaled[i] - stride[i] + op.window.span(i, kernel[i]) -
                          op.window.before[i] - op.window.after[i];
      if (provably_negative(op.result_size[i]))
        fail<ShapeError>("the padding crops more than the whole output on spatial axis {}", i);
    }
    return apply(op, x, w, bias);
  });
}

Expr conv_unshared(const Expr& x, const Expr& w, const Expr& bias, const ConvOptions& options) {
  return in_context("conv_unshared", [&] {
    const Shape input = spatial_shape(x, "x");
    const int rank = x.ndim() - 2;
    if (w.ndim() != 2 * rank + 2) {
      fail<ShapeError>("w is {}, but must be (M, output..., C / groups, kernel...)", w);
    }
    if (options.algorithm != Algorithm::automatic && options.algorithm != Algorithm::gemm) {
      fail("algorithm {} cannot serve it; only gemm can", options.algorithm);
    }
    const Shape kernel(w.shape().end() - rank, w.shape().end());
    const Conv op = describe(ConvPass::forward, input, kernel, options);
    // The shared convolution with the same sizes checks channels and groups.
    const Size& per_group = w.shape(rank + 1);
    const Shape shared = Activation{w.shape(0), per_group, kernel}.shape(Channels::first);
    const Activation y = op.sizes(Exprs{x, zeros(shared)}).y;
    Shape expected = w.shape();
    std::ranges::copy(y.spatial, expected.begin() + 1);
    expected[0] = floor_divide(y.channels, op.groups) * op.groups;

    const DType dtype = real_type(result_type(Exprs{x, w, bias}));
    Expr filters = expect_shape(w, expected, "w").astype(compute_type(dtype));
    filters =
        filters.reshape({y.channels, element_count(y.spatial), per_group, element_count(kernel)});
    if (options.flip) filters = flip(filters, Axes{-1});
    const Shape x_shape = Activation{y.batch, per_group * op.groups, input}.shape(Channels::first);
    Expr result =
        unshared_product(expect_shape(x, x_shape, "x").astype(filters.dtype()), filters, kernel, op)
            .transpose({2, 0, 3, 1})
            .reshape(y.shape(Channels::first));
    if (bias) {
      const Shape each(result.shape().begin() + 1, result.shape().end());
      result = result + (bias.ndim() == 1 ? per_channel(bias, result, "the bias")
                                          : expect_shape(bias, each, "the bias"));
    }
    return result.astype(dtype);
  });
}

Expr conv_separable(const Expr& x, const Expr& depthwise, const Expr& pointwise, const Expr& bias,
                    const ConvOptions& options) {
  return in_context("conv_separable", [&] {
    const Shape input = spatial_shape(x, "x");
    const Shape kernel = spatial_shape(depthwise, "depthwise");
    Conv first = describe(ConvPass::forward, input, kernel, options);
    const Size per_group = first.make_depthwise(x.shape(1));
    const Shape filters = Activation{depthwise.shape(0), 1, kernel}.shape(Channels::first);
    const Expr filtered =
        apply(first, x, slice_axis(expect_shape(depthwise, filters, "depthwise"), 1, 0, per_group));
    const Shape ones(input.size(), 1);
    spatial_shape(pointwise, "pointwise");  // checks its rank
    const Shape mixing =
        Activation{pointwise.shape(0), pointwise.shape(1), ones}.shape(Channels::first);
    return conv(filtered, expect_shape(pointwise, mixing, "pointwise"), bias,
                {.groups = options.groups});
  });
}

}  // namespace faltung
