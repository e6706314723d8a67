// The other functions that networks are made of: softmax, attention, norms, resampling and boxes.
#pragma once

#include <faltung/expr.h>
#include <faltung/losses.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace FALTUNG_API faltung {

/// exp(x) / sum(exp(x)) along one axis, without overflow.
Expr softmax(const Expr& x, int axis = -1);
/// log(softmax(x)), without overflow or underflow.
Expr log_softmax(const Expr& x, int axis = -1);

struct AttentionOptions {
  /// Broadcasts against the scores, which are (..., queries, keys). If it is bool, true means that
  /// the query sees the key. If it is of floats, it is added to the scores.
  Expr mask{};
  /// By default, 1 / sqrt(depth).
  std::optional<double> scale{};
  /// Whether query i sees only the keys from 0 to i.
  bool causal = false;
};
/// softmax(q k' * scale) v, where q is (..., queries, depth), k is (..., keys, depth) and v is
/// (..., keys, any depth). The leading axes broadcast. A query that sees no key gives zeros.
Expr attention(const Expr& q, const Expr& k, const Expr& v, const AttentionOptions& options = {});

struct BatchNormOptions {
  double epsilon = 1e-5;
  /// Uses the batch's statistics. mean and var must then be parameters, and each call moves them
  /// toward the batch's mean and unbiased variance, by this share of the way.
  bool training = false;
  double momentum = 0.1;
};
/// (x - mean) / sqrt(var + epsilon) * scale + bias, with one entry of each for every channel.
/// Without mean and var it uses those of the batch. scale and bias may be absent.
Expr batch_norm(const Expr& x, const Expr& scale = {}, const Expr& bias = {}, const Expr& mean = {},
                const Expr& var = {}, const BatchNormOptions& options = {});

struct LayerNormOptions {
  /// The first of the trailing axes that are normalised together.
  int axis = -1;
  double epsilon = 1e-5;
};
/// Normalises the trailing axes to mean 0 and variance 1; scale and bias broadcast against x.
Expr layer_norm(const Expr& x, const Expr& scale = {}, const Expr& bias = {},
                const LayerNormOptions& options = {});

struct GroupNormOptions {
  double epsilon = 1e-5;
};
/// Normalises each sample's groups of channels; scale and bias have an entry for every channel.
Expr group_norm(const Expr& x, const Size& groups, const Expr& scale = {}, const Expr& bias = {},
                const GroupNormOptions& options = {});

enum class Interpolation : std::uint8_t { nearest, linear, cubic };
/// Where output position o lies in the input, for a scale s of output over input.
enum class Coordinates : std::uint8_t {
  half_pixel,     ///< (o + 0.5) / s - 0.5
  asymmetric,     ///< o / s
  align_corners,  ///< o * (input - 1) / (output - 1)
};
/// Which neighbour `nearest` takes.
enum class Rounding : std::uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil };

struct ResizeOptions {
  /// The sizes of the result's last axes, or one for all spatial axes. Give this or `scale`.
  Shape size{};
  /// A factor for each of the last axes, or one for all spatial axes. Sizes are rounded down.
  std::vector<double> scale{};
  Interpolation mode = Interpolation::nearest;
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::round_prefer_ceil;
  /// The free coefficient of the cubic kernel.
  double cubic_a = -0.75;
  /// Widens a linear or cubic kernel where the axis shrinks, and leaves out positions outside the
  /// input, as Pillow does.
  bool antialias = false;
};
/// Resamples the last axes of x. Positions outside the input take the value at its edge.
Expr resize(const Expr& x, const ResizeOptions& options);

/// What lies outside an image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };
struct GridSampleOptions {
  Interpolation mode = Interpolation::linear;
  GridPadding padding_mode = GridPadding::zeros;
  /// Whether -1 and 1 are the centres of the outermost pixels, rather than their edges.
  bool align_corners = false;
};
/// Samples x, which is (N, C, spatial...), at the points of grid, which is (N, output..., axes).
/// A point gives the last axis first, as (x, y), and the image spans -1 to 1.
Expr grid_sample(const Expr& x, const Expr& grid, const GridSampleOptions& options = {});

struct SuppressionOptions {
  /// A box whose intersection over union with a better one is above this is left out.
  double iou_threshold = 0.5;
  /// A box whose score is not above this is left out.
  std::optional<double> score_threshold{};
  /// The most boxes to keep.
  std::int64_t max_boxes = 300;
  /// An integer for each box. Boxes of different classes do not suppress each other.
  Expr classes{};
};
/// The positions of the boxes to keep, best first, as int64. After them comes -1, up to a length of
/// `max_boxes` or the number of boxes. boxes is (n, 4): left, top, right, bottom. scores is (n).
Expr non_max_suppression(const Expr& boxes, const Expr& scores,
                         const SuppressionOptions& options = {});

}  // namespace FALTUNG_API faltung
