// Convolution, pooling, softmax, norms and resampling.
#include <cstdint>

#include "adaptive.h"
#include "bind.h"
#include "options.h"

namespace faltung::python {

template <>
struct Convert<ProbMaxPool> {
  static constexpr auto Name = const_name("tuple[faltung._core.Expr, ...]");
  static nb::tuple dump(const ProbMaxPool& pool) {
    return pool.p_sample ? nb::make_tuple(pool.p, pool.h, pool.p_sample, pool.h_sample)
                         : nb::make_tuple(pool.p, pool.h);
  }
};

namespace {

/// Binds `f(operands..., options)`, with the options as keywords after the named operands.
template <class... Operands, class F, class... Names>
void def_conv(nb::module_& m, const char* name, F f, const Names&... names) {
  def(
      m, name,
      [f](const Operands&... operands, const PerAxis& stride, const Padding& padding,
          const PerAxis& dilation, std::int64_t groups, bool flip, const AlgorithmName& algorithm) {
        const ConvOptions options{stride, padding, dilation,
                                  groups, flip,    parse_algorithm(algorithm)};
        return call_adapted(f, operands..., options);
      },
      names..., nb::kw_only(), "stride"_a = 1, "padding"_a = "valid", "dilation"_a = 1,
      "groups"_a = 1, "flip"_a = false, "algorithm"_a = "auto");
}

void bind_conv(nb::module_& m) {
  const auto bias = "bias"_a = nb::none();
  def_conv<Adaptive, Adaptive, Adaptive>(
      m, "conv", nb::overload_cast<const Expr&, const Expr&, const Expr&, const ConvOptions&>(conv),
      "x"_a, "w"_a, bias);
  def_conv<Adaptive, Adaptive, Shape>(m, "conv_input_grad", conv_input_grad, "dy"_a, "w"_a,
                                      "input_size"_a);
  def_conv<Adaptive, Adaptive, Shape>(m, "conv_weight_grad", conv_weight_grad, "x"_a, "dy"_a,
                                      "kernel_size"_a);
  def_conv<Adaptive, Adaptive, Adaptive, PerAxis>(m, "conv_transpose", conv_transpose, "x"_a, "w"_a,
                                                  bias, "output_padding"_a = 0);
  def_conv<Adaptive, Adaptive, Adaptive>(m, "conv_unshared", conv_unshared, "x"_a, "w"_a, bias);
  def_conv<Adaptive, Adaptive, Adaptive, Adaptive>(m, "conv_separable", conv_separable, "x"_a,
                                                   "depthwise"_a, "pointwise"_a, bias);
}

/// Binds a pool, with any keywords that it alone has at the end.
template <class... Own, class... Names>
void def_pool(nb::module_& m, const char* name, decltype(&max_pool) pool, const Names&... names) {
  def(
      m, name,
      [pool](const Expr& x, const PerAxis& window, const std::optional<PerAxis>& stride,
             const Padding& padding, const PerAxis& dilation, bool ceil_mode, Own... own) {
        return pool(x, window, {stride, padding, dilation, ceil_mode, own...});
      },
      "x"_a, "window"_a, nb::kw_only(), "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false, names...);
}

void bind_prob_max_pool(nb::module_& m) {
  const auto top_down = "top_down"_a = nb::none();
  const auto rng = "rng"_a = nb::none();
  def(
      m, "prob_max_pool",
      [](const Expr& z, const PerAxis& window, const Optional& top_down,
         const OneOf<"bc01", "b01c", "c01b">& layout, const std::optional<Random>& rng) {
        return prob_max_pool(z, window, top_down, {layout, rng});
      },
      "z"_a, "window"_a, top_down, nb::kw_only(), "layout"_a = "bc01", rng);
  def(
      m, "prob_max_pool_channels",
      [](const Expr& z, std::int64_t size, const Optional& top_down,
         const std::optional<Random>& rng) {
        return prob_max_pool_channels(z, size, top_down, {rng});
      },
      "z"_a, "size"_a, top_down, nb::kw_only(), rng);
}

void bind_norms(nb::module_& m) {
  const auto scale = "scale"_a = nb::none();
  const auto bias = "bias"_a = nb::none();
  const auto epsilon = "epsilon"_a = BatchNormOptions().epsilon;
  def(
      m, "batch_norm",
      [](const Expr& x, const Optional& scale, const Optional& bias, const Optional& mean,
         const Optional& var, double epsilon, bool training, double momentum) {
        return batch_norm(x, scale, bias, mean, var, {epsilon, training, momentum});
      },
      "x"_a, scale, bias, "mean"_a = nb::none(), "var"_a = nb::none(), nb::kw_only(), epsilon,
      "training"_a = false, "momentum"_a = BatchNormOptions().momentum);
  def(
      m, "layer_norm",
      [](const Expr& x, const Optional& scale, const Optional& bias, int axis, double epsilon) {
        return layer_norm(x, scale, bias, {.axis = axis, .epsilon = epsilon});
      },
      "x"_a, scale, bias, nb::kw_only(), "axis"_a = -1, epsilon);
  def(
      m, "attention",
      [](const Expr& q, const Expr& k, const Expr& v, const Optional& mask,
         std::optional<double> scale, bool causal) {
        return attention(q, k, v, {.mask = mask, .scale = scale, .causal = causal});
      },
      "q"_a, "k"_a, "v"_a, nb::kw_only(), "mask"_a = nb::none(), "scale"_a = nb::none(),
      "causal"_a = false);
  def(
      m, "group_norm",
      [](const Expr& x, const Size& groups, const Optional& scale, const Optional& bias,
         double epsilon) { return group_norm(x, groups, scale, bias, {.epsilon = epsilon}); },
      "x"_a, "groups"_a, scale, bias, nb::kw_only(), epsilon);
}

void bind_resampling(nb::module_& m) {
  def(
      m, "resize",
      [](const Expr& x, const std::optional<Shape>& size,
         const std::optional<std::vector<double>>& scale, const InterpolationName& mode,
         const OneOf<"half_pixel", "asymmetric", "align_corners">& coordinates,
         const OneOf<"round_prefer_floor", "round_prefer_ceil", "floor", "ceil">& rounding,
         double cubic_a, bool antialias) {
        return resize(x, {.size = size.value_or(Shape()),
                          .scale = scale.value_or(std::vector<double>()),
                          .mode = mode.as<Interpolation>("mode"),
                          .coordinates = coordinates.as<Coordinates>("coordinates"),
                          .rounding = rounding.as<Rounding>("rounding"),
                          .cubic_a = cubic_a,
                          .antialias = antialias});
      },
      "x"_a, "size"_a = nb::none(), nb::kw_only(), "scale"_a = nb::none(), "mode"_a = "nearest",
      "coordinates"_a = "half_pixel", "rounding"_a = "round_prefer_ceil",
      "cubic_a"_a = ResizeOptions().cubic_a, "antialias"_a = false);
  def(
      m, "grid_sample",
      [](const Expr& x, const Expr& grid, const InterpolationName& mode,
         const OneOf<"zeros", "border", "reflection">& padding_mode, bool align_corners) {
        const auto padding = padding_mode.as<GridPadding>("padding_mode");
        return grid_sample(x, grid, {mode.as<Interpolation>("mode"), padding, align_corners});
      },
      "x"_a, "grid"_a, nb::kw_only(), "mode"_a = "linear", "padding_mode"_a = "zeros",
      "align_corners"_a = false);
}

}  // namespace

void bind_network(nb::module_& m) {
  bind_conv(m);
  def_pool(m, "max_pool", max_pool);
  def_pool<bool>(m, "avg_pool", avg_pool, "count_include_pad"_a = true);
  def_pool(m, "sum_pool", sum_pool);
  bind_prob_max_pool(m);
  def(m, "softmax", &softmax, "x"_a, "axis"_a = -1);
  def(m, "log_softmax", &log_softmax, "x"_a, "axis"_a = -1);
  def(m, "adaptive_avg_pool", &adaptive_avg_pool, "x"_a, "size"_a);
  const SuppressionOptions usual;
  def(
      m, "non_max_suppression",
      [](const Expr& boxes, const Expr& scores, double iou_threshold,
         std::optional<double> score_threshold, std::int64_t max_boxes, const Optional& classes) {
        return non_max_suppression(boxes, scores,
                                   {iou_threshold, score_threshold, max_boxes, classes});
      },
      "boxes"_a, "scores"_a, "iou_threshold"_a = usual.iou_threshold, nb::kw_only(),
      "score_threshold"_a = nb::none(), "max_boxes"_a = usual.max_boxes, "classes"_a = nb::none());
  bind_norms(m);
  bind_resampling(m);
}

}  // namespace faltung::python
