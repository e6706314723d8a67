// Convolution and pooling over 1, 2 or 3 spatial axes. x is (N, C, spatial...).
#pragma once

#include <faltung/expr.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace FALTUNG_API faltung {

/// One integer for all spatial axes, or one for each.
class PerAxis {
 public:
  template <std::integral Int>
  PerAxis(Int all) : values_{static_cast<std::int64_t>(all)}, shared_(true) {}
  PerAxis(std::initializer_list<std::int64_t> each) : values_(each) {}
  PerAxis(Extents each) : values_(std::move(each)) {}

  /// The value for each of `rank` axes. A wrong length is a ShapeError that names `what`.
  Extents expand(std::size_t rank, std::string_view what) const;
  /// The values as they were given.
  const Extents& values() const { return values_; }

 private:
  Extents values_;
  bool shared_ = false;
};

/// The zeros around the input. With K = (kernel - 1) * dilation + 1, each side gets:
class Padding {
 public:
  using Pairs = std::vector<std::pair<Size, Size>>;
  enum class Mode : std::uint8_t { uniform, pairs, half, full, same, causal };

  /// this many on every axis;
  template <std::integral Int>
  Padding(Int all) : mode_(Mode::uniform), pairs_{{all, all}} {}
  /// this many on each axis;
  Padding(std::initializer_list<std::int64_t> each);
  /// a (before, after) pair on each axis;
  static Padding pairs(Pairs each) { return {Mode::pairs, std::move(each)}; }
  /// none;
  static Padding valid() { return 0; }
  /// K / 2;
  static Padding half() { return {Mode::half, {}}; }
  /// K - 1;
  static Padding full() { return {Mode::full, {}}; }
  /// what makes the output ceil(input / stride) long, with the odd one after;
  static Padding same() { return {Mode::same, {}}; }
  /// K - 1 before and none after.
  static Padding causal() { return {Mode::causal, {}}; }

  Mode mode() const { return mode_; }
  const Pairs& sides() const { return pairs_; }

 private:
  Padding(Mode mode, Pairs pairs) : mode_(mode), pairs_(std::move(pairs)) {}
  Mode mode_;
  Pairs pairs_;
};
/// The padding called "valid", "half", "full", "same" or "causal".
Padding parse_padding(std::string_view name);

/// How a convolution is computed. Forcing one that cannot serve the problem is an Error.
enum class Algorithm : std::uint8_t {
  automatic,
  direct,
  gemm,
  winograd,
  winograd_fp16,
  fft,
  cudnn
};
/// "auto", "direct" and so on.
std::string to_string(Algorithm algorithm);
/// The algorithm of that name.
Algorithm parse_algorithm(std::string_view name);

struct ConvOptions {
  PerAxis stride = 1;
  /// "valid", "half", "full", "same", "causal", or the zeros on every side or for each axis.
  Padding padding = Padding::valid();
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  /// Reverses the kernel, as mathematics does. Without it, this is cross-correlation.
  bool flip = false;
  /// "auto", or one to force: "direct", "gemm", "winograd", "winograd_fp16", "fft" or "cudnn".
  Algorithm algorithm = Algorithm::automatic;
};

/// Convolves x with w of (M, C / groups, kernel...), and adds a bias of (M) if there is one.
Expr conv(const Expr& x, const Expr& w, const ConvOptions& options = {});
Expr conv(const Expr& x, const Expr& w, const Expr& bias, const ConvOptions& options = {});
/// The gradient of conv for an x of these spatial sizes. dy has exactly the shape of its output.
Expr conv_input_grad(const Expr& dy, const Expr& w, const Shape& input_size,
                     const ConvOptions& options = {});
/// The gradient of conv for a w of these spatial sizes. dy has exactly the shape of its output.
Expr conv_weight_grad(const Expr& x, const Expr& dy, const Shape& kernel_size,
                      const ConvOptions& options = {});
/// Transposed convolution with w of (C, M / groups, kernel...). Each output axis is
/// (i - 1) * stride + K - before - after + output_padding long; i * stride under same and causal.
Expr conv_transpose(const Expr& x, const Expr& w, const Expr& bias = {},
                    const PerAxis& output_padding = 0, const ConvOptions& options = {});
/// A locally connected layer: w is (M, output..., C / groups, kernel...), a filter per position.
/// The bias is (M) or (M, output...).
Expr conv_unshared(const Expr& x, const Expr& w, const Expr& bias = {},
                   const ConvOptions& options = {});
/// A depthwise convolution with (C * multiplier, 1, kernel...), which takes the stride, padding
/// and dilation, and then a pointwise one with (M, C * multiplier / groups, 1...).
Expr conv_separable(const Expr& x, const Expr& depthwise, const Expr& pointwise,
                    const Expr& bias = {}, const ConvOptions& options = {});

struct PoolOptions {
  /// By default, the window.
  std::optional<PerAxis> stride{};
  Padding padding = 0;
  PerAxis dilation = 1;
  /// Keeps a last window that overhangs the end, unless it would start past the input.
  bool ceil_mode = false;
  /// For avg_pool: whether padding counts in the divisor. An overhang never does.
  bool count_include_pad = true;
};

/// The maximum of each window; NaN if it holds one. The gradient goes to the first maximum.
Expr max_pool(const Expr& x, const PerAxis& window, const PoolOptions& options = {});
/// The mean of each window.
Expr avg_pool(const Expr& x, const PerAxis& window, const PoolOptions& options = {});
/// The means of windows that give the result these spatial sizes, as in PyTorch. Unless the size is
/// 1, that of x must be known.
Expr adaptive_avg_pool(const Expr& x, const PerAxis& size);
/// The sum of each window.
Expr sum_pool(const Expr& x, const PerAxis& window, const PoolOptions& options = {});

}  // namespace FALTUNG_API faltung
