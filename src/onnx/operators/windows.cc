// Convolution and pooling.
#include <faltung/array.h>
#include <faltung/conv.h>
#include <faltung/elementwise.h>

#include <algorithm>

#include "functions/pool.h"
#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

/// The attributes that all these operators share.
struct Geometry {
  Shape input;
  Shape span;  ///< of the dilated kernel
  Extents strides;
  Extents dilations;
  std::string auto_pad;
  Padding::Pairs pads;

  Geometry(Call& in, const Shape& kernel)
      : input(spatial_shape(in[0], "x")),
        strides(list(in, "strides", input.size(), 1)),
        dilations(list(in, "dilations", input.size(), 1)),
        auto_pad(in.find<std::string>("auto_pad") == ""
                     ? "NOTSET"
                     : in.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    const std::size_t rank = input.size();
    if (kernel.size() != rank) fail<ModelError>("the kernel {} does not suit {}", kernel, in[0]);
    const Extents given = list(in, "pads", 2 * rank, 0);
    for (std::size_t i = 0; i < rank; ++i) {
      span.push_back((kernel[i] - 1) * dilations[i] + 1);
      pads.emplace_back(given[i], given[rank + i]);
    }
    // Converters write the pads that auto_pad gave them beside it.
    const auto agree = [](const auto& a, const auto& b) {
      return !provably_differ(a.first, b.first) && !provably_differ(a.second, b.second);
    };
    if (auto_pad != "NOTSET" && std::ranges::count(given, 0) != std::ssize(given) &&
        !(is_same() && std::ranges::equal(pads, padding().sides(), agree))) {
      fail<ModelError>("both auto_pad {} and pads {} are given, and they disagree", auto_pad,
                       given);
    }
  }

  bool is_same() const { return auto_pad.starts_with("SAME"); }

  /// Shares out a total, if it is positive. Only SAME_UPPER puts the odd one after.
  std::pair<Size, Size> share(const Size& total) const {
    const Size all = maximum(total, 0);
    const Size half = floor_divide(all, 2);
    return auto_pad == "SAME_UPPER" ? std::pair(half, all - half) : std::pair(all - half, half);
  }

  /// The padding of a convolution or a pool.
  Padding padding() const {
    Padding::Pairs sides = pads;
    for (std::size_t i = 0; i < sides.size() && is_same(); ++i) {
      sides[i] = share(floor_divide(input[i] - 1, strides[i]) * strides[i] + span[i] - input[i]);
    }
    return Padding::pairs(sides);
  }
};

/// A kernel_shape that says otherwise cannot be meant, as no weight would be read where it lies.
Shape kernel_of_weights(Call& in) {
  in.accept("kernel_shape");
  return spatial_shape(in[1], "w");
}

ConvOptions conv_options(Call& in, const Geometry& window, Padding padding) {
  const Int groups = in.integer("group", 1);
  if (groups < 1) fail<ModelError>("group is {}, but must be at least 1", groups);
  return {.stride = window.strides,
          .padding = std::move(padding),
          .dilation = window.dilations,
          .groups = groups};
}

Expr convolution(Call& in) {
  const Geometry window(in, kernel_of_weights(in));
  return conv(in[0], in[1], in.optional(2), conv_options(in, window, window.padding()));
}

Expr transposed_convolution(Call& in) {
  const Geometry window(in, kernel_of_weights(in));
  const std::size_t rank = window.input.size();
  Extents extra = list(in, "output_padding", rank, 0);
  const std::size_t given = in.find<Extents>("output_shape").value_or(Extents()).size();
  const bool sized = given > 0;
  // Some converters put the batch and the channels first.
  Extents sizes = list(in, "output_shape", given == rank + 2 ? given : rank, 0);
  sizes.erase(sizes.begin(), sizes.end() - static_cast<Int>(rank));
  Padding::Pairs pads = window.pads;
  for (std::size_t i = 0; i < rank && (sized || window.is_same()); ++i) {
    const Size scaled = window.input[i] * window.strides[i];
    const Size excess =
        scaled - window.strides[i] + window.span[i] + extra[i] - (sized ? sizes[i] : scaled);
    pads[i] = window.share(excess);
    // An output longer than the kernel reaches grows at its end.
    extra[i] = (maximum(-excess, 0) + extra[i]).value();
  }
  return conv_transpose(in[0], in[1], in.optional(2), extra,
                        conv_options(in, window, Padding::pairs(pads)));
}

std::pair<Extents, PoolOptions> pooling(Call& in) {
  const Extents kernel = in.get<Extents>("kernel_shape");
  const Geometry window(in, to_shape(kernel));
  // With auto_pad, the specification's sizes are the same in both modes.
  return {kernel,
          {.stride = window.strides,
           .padding = window.padding(),
           .dilation = window.dilations,
           .ceil_mode = in.flag("ceil_mode") && window.auto_pad == "NOTSET"}};
}

Expr average_pool(Call& in) {
  auto [kernel, options] = pooling(in);
  options.count_include_pad = in.flag("count_include_pad");
  return avg_pool(floats(in, 0), kernel, options);
}

Outputs maximum_pool(Call& in) {
  const auto [kernel, options] = pooling(in);
  const Expr x = in[0];
  const Expr y = max_pool(x, kernel, options);
  // The second output has flat positions in x, whose spatial axes may count in reverse.
  Axes order = axis_range(0, x.ndim());
  if (in.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  if (in.output_slots() < 2) return y;
  const Expr positions =
      arange(element_count(x.shape())).reshape(permuted(x.shape(), order)).transpose(order);
  return {y, at_pooled_maximum(x, positions, kernel, options)};
}

Expr lp_pool(Call& in) {
  const std::pair<Extents, PoolOptions> pool = pooling(in);
  const double p = in.real("p", 2);
  if (!(p >= 1)) fail<ModelError>("p is {}, but must be at least 1", p);
  return in_real_type(floats(in, 0), [&](const Expr& x) {
    const Expr total = sum_pool(power(abs(x), p), pool.first, pool.second);
    // A window of zeros has the gradient zero, rather than NaN.
    const Expr is_zero = equal(total, 0);
    return where(is_zero, 0, power(where(is_zero, 1, total), 1 / p));
  });
}

Expr unpool(Call& in) {
  const Expr x = in[0];
  if (x.ndim() < 3) fail<ShapeError>("x is {}, but needs a spatial axis", x);
  const std::size_t rank = x.shape().size() - 2;
  in.get<Extents>("kernel_shape");
  const Extents kernel = list(in, "kernel_shape", rank, 1);
  const Extents strides = list(in, "strides", rank, 1);
  const Extents pads = list(in, "pads", 2 * rank, 0);
  Shape shape = x.shape();
  for (std::size_t i = 0; i < rank; ++i) {
    shape[2 + i] = (shape[2 + i] - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i];
  }
  if (in.has(2)) shape = in.sizes(2);
  if (std::ssize(shape) != x.ndim()) fail<ShapeError>("output_shape {} does not suit {}", shape, x);
  const Size total = element_count(shape);
  const Shape flat{element_count(x.shape())};
  const Expr places = expect_shape(integers(in, 1), x.shape(), "the indices").reshape(flat);
  return put_along_axis(zeros({total}, x.dtype()), from_zero(places, total), x.reshape(flat), 0)
      .reshape(shape);
}

}  // namespace

Operators window_operators() {
  return {
      {"Conv", 1, "-w", convolution},    {"ConvTranspose", 1, "-w", transposed_convolution},
      {"MaxPool", 1, "-", maximum_pool}, {"AveragePool", 1, "-", average_pool},
      {"LpPool", 2, "-", lp_pool},       {"MaxUnpool", 9, "-s", unpool},
  };
}

}  // namespace faltung::onnx
