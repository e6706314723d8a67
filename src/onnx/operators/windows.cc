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

/// An attribute with `count` entries, none below `least`, which is also their default.
Extents list(Call& in, const std::string& name, std::size_t count, Int least) {
  Extents values = in.find<Extents>(name).value_or(Extents(count, least));
  if (values.size() != count || std::ranges::min(values) < least) {
    fail<ModelError>("{} is {}, but must have {} entries of at least {}", name, values, count,
                     least);
  }
  return values;
}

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
        auto_pad(in.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    const std::size_t rank = input.size();
    if (kernel.size() != rank) fail<ModelError>("the kernel {} does not suit {}", kernel, in[0]);
    const Extents given = list(in, "pads", 2 * rank, 0);
    if (auto_pad != "NOTSET" && std::ranges::max(given) != 0) {
      fail<ModelError>("both auto_pad {} and pads {} are given", auto_pad, given);
    }
    for (std::size_t i = 0; i < rank; ++i) {
      span.push_back((kernel[i] - 1) * dilations[i] + 1);
      pads.emplace_back(given[i], given[rank + i]);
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

Shape kernel_of_weights(Call& in) {
  Shape kernel = spatial_shape(in[1], "w");
  const std::optional<Extents> declared = in.find<Extents>("kernel_shape");
  const auto agree = [](const Size& a, Int b) { return !a.known() || a == b; };
  if (declared && !std::ranges::equal(kernel, *declared, agree)) {
    fail<ModelError>("kernel_shape is {}, but w is {}", *declared, in[1]);
  }
  return kernel;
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
  const bool sized = in.find<Extents>("output_shape").has_value();
  const Extents sizes = list(in, "output_shape", rank, 0);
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
  const auto p = static_cast<double>(in.integer("p", 2));
  if (p < 1) fail<ModelError>("p is {}, but must be at least 1", p);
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
