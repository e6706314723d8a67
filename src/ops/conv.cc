#include "ops/conv.h"

#include <array>

#include "ops/movement.h"

namespace faltung {
namespace {

constexpr auto kAlgorithms = std::to_array<std::string_view>(
    {"auto", "direct", "gemm", "winograd", "winograd_fp16", "fft", "cudnn"});

void check_groups(const Size& channels, const Size& groups, std::string_view what) {
  if (channels.known() && groups.known() && channels.value() % groups.value() != 0) {
    fail<ShapeError>("{} groups do not divide the {} {} channels", groups, channels, what);
  }
}

Shape weight_shape(const ConvSizes& sizes, const Size& groups) {
  return Activation{sizes.y.channels, floor_divide(sizes.x.channels, groups), sizes.kernel}.shape(
      Channels::first);
}

/// One tap's share of a convolution between one input pixel and one output pixel.
/// w is (channels / groups, filters).
void connect(ConvPass pass, double* x, double* w, double* y, Int channels, Int filters,
             Int groups) {
  const Int width = filters / groups;
  for (Int c = 0; c < channels; ++c) {
    const Int first = c / (channels / groups) * width;
    double* ws = w + c % (channels / groups) * filters + first;
    double* ys = y + first;
    double value = x[c];
    if (pass == ConvPass::forward) {
      for (Int m = 0; m < width; ++m) ys[m] += value * ws[m];
    } else if (pass == ConvPass::weight_grad) {
      for (Int m = 0; m < width; ++m) ws[m] += value * ys[m];
    } else {
      for (Int m = 0; m < width; ++m) value += ys[m] * ws[m];
      x[c] = value;
    }
  }
}

}  // namespace

std::string to_string(Algorithm algorithm) {
  return std::string(kAlgorithms[static_cast<std::size_t>(algorithm)]);
}

Algorithm parse_algorithm(std::string_view name) {
  return parse_enum<Algorithm>("algorithm", name, kAlgorithms);
}

std::string Conv::name() const {
  if (pass == ConvPass::forward) return "conv";
  return pass == ConvPass::input_grad ? "conv_input_grad" : "conv_weight_grad";
}

std::string Conv::attributes() const {
  return text("{}, groups={}{}{}{}{}", window, groups, flip ? ", flip" : "",
              algorithm == Algorithm::automatic ? "" : text(", algorithm={}", algorithm),
              result_size.empty() ? "" : text(", size={}", result_size), layouts);
}

std::vector<std::string> Conv::operand_names() const {
  return {pass == ConvPass::input_grad ? "dy" : "x", pass == ConvPass::weight_grad ? "dy" : "w"};
}

Channels& Conv::operand_layout(std::size_t i) {
  return i == 0 && pass != ConvPass::input_grad ? layouts.x : layouts.y;
}

ConvSizes Conv::sizes(Operands in) const {
  if (in[0].ndim() != window.rank() + 2 || in[1].ndim() != window.rank() + 2) {
    fail<ShapeError>("both operands must have {} axes", window.rank() + 2);
  }
  ConvSizes s;
  if (pass == ConvPass::weight_grad) {
    s = {Activation::of(in[0].shape(), layouts.x), Activation::of(in[1].shape(), layouts.y),
         result_size};
    if (provably_differ(s.x.batch, s.y.batch)) {
      fail<ShapeError>("x has a batch of {} but dy has {}", s.x.batch, s.y.batch);
    }
  } else {
    const auto [filters, per_group, kernel] = Activation::of(in[1].shape(), Channels::first);
    s.kernel = kernel;
    if (pass == ConvPass::forward) {
      s.x = Activation::of(in[0].shape(), layouts.x);
      if (provably_differ(s.x.channels, per_group * groups)) {
        fail<ShapeError>("x has {} channels but w expects {}", s.x.channels, per_group * groups);
      }
      s.y = {s.x.batch, filters, window.output(s.x.spatial, kernel)};
    } else {
      s.y = Activation::of(in[0].shape(), layouts.y);
      if (provably_differ(s.y.channels, filters)) {
        fail<ShapeError>("dy has {} channels but w expects {}", s.y.channels, filters);
      }
      s.x = {s.y.batch, per_group * groups, result_size};
    }
  }
  check_groups(s.x.channels, groups, "input");
  check_groups(s.y.channels, groups, "output");
  const Shape output = window.output(s.x.spatial, s.kernel);
  if (!std::ranges::equal(output, s.y.spatial, std::not_fn(provably_differ))) {
    fail<ShapeError>("dy has spatial sizes {} but the convolution's output has {}", s.y.spatial,
                     output);
  }
  return s;
}

Type Conv::infer(Operands in) const {
  const ConvSizes s = sizes(in);
  if (pass == ConvPass::weight_grad) return {in[0].dtype(), weight_shape(s, groups)};
  return {in[0].dtype(), pass == ConvPass::forward ? s.y.shape(layouts.y) : s.x.shape(layouts.x)};
}

AxisMap Conv::along(Operands in, int axis) const {
  if (pass == ConvPass::weight_grad) return {};
  if (axis == 0) return first_operand(in, 0);
  const int channels = layouts.y == Channels::first ? 1 : in[0].ndim() - 1;
  if (pass == ConvPass::forward && axis == channels && groups == 1) return Axes{kWhole, 0};
  return {};
}

Exprs Conv::gradient(const Expr& y, const Expr& g) const {
  const Expr& a = operand(y, 0);
  const Expr& b = operand(y, 1);
  const ConvSizes s = sizes(y.node().inputs);
  const auto sibling = [&](ConvPass other, const Expr& first, const Expr& second) {
    Conv op = *this;
    op.pass = other;
    op.result_size = other == ConvPass::input_grad ? s.x.spatial : s.kernel;
    if (other == ConvPass::forward) op.result_size.clear();
    return make(std::move(op), {first, second});
  };
  using enum ConvPass;
  if (pass == forward) return {sibling(input_grad, g, b), sibling(weight_grad, a, g)};
  if (pass == input_grad) return {sibling(forward, g, b), sibling(weight_grad, g, a)};
  return {sibling(input_grad, b, g), sibling(forward, a, g)};
}

void Conv::evaluate(const Node& node, Values in, Tensor& out) const {
  const ConvSizes s = sizes(node.inputs);
  const int ndim = window.rank() + 2;
  // Work with channels last, and w as (kernel..., channels, filters): the inner loop is contiguous.
  const auto order_for = [&](Channels layout) {
    return layout == Channels::first ? channels_last_order(ndim) : axis_range(0, ndim);
  };
  Axes weight_order = axis_range(2, ndim);
  weight_order.insert(weight_order.end(), {1, 0});
  const bool to_x = pass == ConvPass::input_grad;
  const bool to_w = pass == ConvPass::weight_grad;
  const bool to_y = pass == ConvPass::forward;
  Tensor x = transposed(to_x ? out : in[0], order_for(layouts.x));
  Tensor w = transposed(to_w ? out : in[1], weight_order);
  Tensor y = transposed(to_y ? out : in[to_x ? 0 : 1], order_for(layouts.y));

  const Int channels = s.x.channels.value();
  const Int filters = s.y.channels.value();
  const Extents kernel = to_extents(s.kernel);
  const Extents before = to_extents(window.before);
  const Extents pixels(y.shape().begin(), y.shape().end() - 1);
  std::vector<double> padding(channels);
  for_each_index(kernel, [&](const Extents& tap) {
    const Int flat = dot(tap, compact_strides(kernel));
    const Int used = flip ? product(kernel) - 1 - flat : flat;
    double* ws = w.mutable_values<double>().data() + used * (channels / groups.value()) * filters;
    double* ys = y.mutable_values<double>().data();
    for_each_index(pixels, [&](const Extents& pixel) {
      Int source = pixel[0];
      bool inside = true;
      for (int i = 0; i < window.rank() && inside; ++i) {
        const Int q = pixel[i + 1] * window.stride[i] + tap[i] * window.dilation[i] - before[i];
        inside = q >= 0 && q < x.shape()[i + 1];
        source = inside ? source * x.shape()[i + 1] + q : 0;
      }
      double* xs = inside ? x.mutable_values<double>().data() + source * channels : padding.data();
      connect(pass, xs, ws, ys, channels, filters, groups.value());
      ys += filters;
    });
  });

  if (to_w) {
    out = transposed(w, inverse(weight_order));
  } else {
    out = transposed(to_x ? x : y, inverse(order_for(to_x ? layouts.x : layouts.y)));
  }
}

double Conv::flops(const Node& node) const {
  const ConvSizes s = sizes(node.inputs);
  return 2.0 * static_cast<double>((s.y.batch * element_count(s.y.spatial)).value()) *
         static_cast<double>(element_count(weight_shape(s, groups)).value());
}

}  // namespace faltung
