// Convolution and pooling.
#include <faltung/conv.h>

#include <algorithm>

#include "onnx/operators.h"

namespace faltung::onnx {
namespace {

Shape spatial_sizes(const Expr& x) {
  if (x.ndim() < 3 || x.ndim() > 5) {
    fail<ModelError>("{} needs two leading axes and 1, 2 or 3 spatial ones", x);
  }
  return {x.shape().begin() + 2, x.shape().end()};
}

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
struct Window {
  Shape input;
  Shape span;  ///< of the dilated kernel
  Extents strides;
  Extents dilations;
  std::string auto_pad;
  Padding::Pairs pads;

  Window(Call& in, const Shape& kernel)
      : input(spatial_sizes(in[0])),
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
  Shape kernel = spatial_sizes(in[1]);
  const std::optional<Extents> declared = in.find<Extents>("kernel_shape");
  const auto agree = [](const Size& a, Int b) { return !a.known() || a == b; };
  if (declared && !std::ranges::equal(kernel, *declared, agree)) {
    fail<ModelError>("kernel_shape is {}, but w is {}", *declared, in[1]);
  }
  return kernel;
}

ConvOptions conv_options(Call& in, const Window& window, Padding padding) {
  const Int groups = in.integer("group", 1);
  if (groups < 1) fail<ModelError>("group is {}, but must be at least 1", groups);
  return {.stride = window.strides,
          .padding = std::move(padding),
          .dilation = window.dilations,
          .groups = groups};
}

Expr convolution(Call& in) {
  const Window window(in, kernel_of_weights(in));
  return conv(in[0], in[1], in.optional(2), conv_options(in, window, window.padding()));
}

Expr transposed_convolution(Call& in) {
  const Window window(in, kernel_of_weights(in));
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

Expr pool(Call& in, bool is_max) {
  const Extents kernel = in.get<Extents>("kernel_shape");
  const Window window(in, to_shape(kernel));
  // With auto_pad, the specification's sizes are the same in both modes.
  PoolOptions options{.stride = window.strides,
                      .padding = window.padding(),
                      .dilation = window.dilations,
                      .ceil_mode = in.flag("ceil_mode") && window.auto_pad == "NOTSET"};
  if (is_max) {
    in.accept("storage_order");  // It orders the second output, which is refused.
    return max_pool(in[0], kernel, options);
  }
  options.count_include_pad = in.flag("count_include_pad");
  return avg_pool(in[0], kernel, options);
}

}  // namespace

Operators window_operators() {
  return {
      {"Conv", 1, "-w", convolution},
      {"ConvTranspose", 1, "-w", transposed_convolution},
      {"MaxPool", 1, "-", [](Call& in) { return pool(in, true); }},
      {"AveragePool", 1, "-", [](Call& in) { return pool(in, false); }},
  };
}

}  // namespace faltung::onnx
