// Linear discriminant analysis with shrinkage. With few images it is close to taking the nearest
// class mean, and with more it learns which directions only vary within a class.
#include "train/probe.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <algorithm>
#include <cmath>

#include "progress.h"

namespace faltung::cli {
namespace {

constexpr Int kMostImages = 2000, kFewestPerClass = 8;
constexpr int kIterations = 40;
/// How far a class's own logit lies above the others' on average. More would leave no gradient.
constexpr double kMargin = 5;
constexpr double kTiny = 1e-30;

std::vector<Example> some_of(const std::vector<Example>& examples, Int classes) {
  const Int most = std::max(kMostImages / classes, kFewestPerClass);
  std::vector<Int> totals(classes), seen(classes);
  for (const Example& example : examples) ++totals[example.label];
  std::vector<Example> chosen;
  for (const Example& example : examples) {
    // Spread evenly, since files that follow each other are often alike.
    if (seen[example.label]++ * most % totals[example.label] < most) chosen.push_back(example);
  }
  return chosen;
}

/// The w of (deviations' deviations / n + ridge) w = targets, by conjugate gradients.
Expr solve(const Expr& deviations, const Expr& ridge, const Expr& targets) {
  const auto dot = [](const Expr& a, const Expr& b) {
    return sum(a * b, {.axis = 1, .keepdims = true});
  };
  Expr solution = zeros_like(targets), residual = targets, direction = targets;
  for (int i = 0; i < kIterations; ++i) {
    const Expr image =
        matmul(matmul(direction, deviations.transpose()), deviations) / deviations.shape(0) +
        ridge * direction;
    const Expr before = dot(residual, residual);
    const Expr length = before / (dot(direction, image) + kTiny);
    solution = solution + length * direction;
    residual = residual - length * image;
    direction = residual + dot(residual, residual) / (before + kTiny) * direction;
  }
  return solution;
}

/// The rows, all with their mean length.
Expr with_one_length(const Expr& rows) {
  const Expr lengths = norm(rows, {.axis = 1, .keepdims = true});
  return rows * (mean(lengths) / (lengths + kTiny));
}

/// The weight as (classes, features), the bias, and the share of mistakes.
std::vector<Expr> discriminant(const Expr& x, const Expr& labels, Int classes, bool has_bias,
                               bool by_angle) {
  const Expr members = equal(expand_dims(labels, {1}), arange(classes)).astype(x.dtype());
  const Expr rows = by_angle ? with_one_length(x) : x;
  Expr means = matmul(members.transpose(), rows) / expand_dims(sum(members, {.axis = 0}), {1});
  const Expr deviations = rows - matmul(members, means);
  if (by_angle) means = with_one_length(means);
  const Expr centre = mean(means, {.axis = 0});
  // The fewer images there are for each feature, the less their covariance can be trusted.
  const Expr ridge = sum(var(rows, {.axis = 0})) / x.shape(0) + 1e-9 * mean(square(x)) + kTiny;
  Expr weight = solve(deviations, ridge, means - centre);
  Expr bias = -sum(weight * (means + centre), {.axis = 1}) / 2;
  if (!has_bias) {
    // Along the centre, all features have about one length, which can stand in for a constant.
    weight = weight + expand_dims(bias, {1}) * centre / (sum(square(centre)) + kTiny);
    bias = zeros_like(bias);
  }
  const Expr logits = matmul(x, weight.transpose()) + bias;
  const Expr margin = mean(sum(logits * members, {.axis = 1}) - mean(logits, {.axis = 1})) *
                      classes / (classes - 1);
  const Expr scale = where(greater(margin, 1e-6), (kMargin + std::log(classes)) / margin, 0);
  return {weight * scale, bias * scale,
          mean(not_equal(argmax(logits * scale, {.axis = 1}), labels).astype(x.dtype()))};
}

Function compile_features(const Model& model, const Model::Head& head, const Extents& shape,
                          const FunctionOptions& options) {
  const Expr images = input("images", to_shape(shape));
  const Int size =
      element_count(model.parameters().at(head.parameters[0]).shape()).value() / head.classes;
  // A convolution may be averaged only afterwards, as in SqueezeNet.
  const Expr features =
      model({images}, {.outputs = {head.features}})[0].reshape({shape[0], size, -1});
  return function({images}, {mean(features, {.axis = 2}).astype(DType::float32)}, options);
}

}  // namespace

Probe::Probe(const Model& model, const Batches& batches, Int pass, const FunctionOptions& options)
    : model_(model),
      head_(model.head()),
      batches_(batches),
      pass_(pass),
      features_(compile_features(model, head_, batches.layout().batch_shape(pass), options)) {}

Tensor Probe::features_of(const std::vector<Example>& examples) const {
  const Int count = std::ssize(examples);
  Progress progress(0, count);
  std::vector<float> rows;
  for (Int first = 0; first < count; first += pass_) {
    const Tensor features = features_({batches_.plain(examples, first, pass_).images})[0];
    const auto fresh =
        features.values<float>().first(std::min(pass_, count - first) * features.shape()[1]);
    rows.insert(rows.end(), fresh.begin(), fresh.end());
    progress.show(std::min(first + pass_, count), "fitting the head");
  }
  if (!std::ranges::all_of(rows, [](float value) { return std::isfinite(value); }))
    fail(
        "the model gives NaN or infinite features before any training; `faltung verify` shows "
        "where");
  return Tensor::from(rows, {count, std::ssize(rows) / count}).astype(DType::float64);
}

double Probe::fit(const std::vector<Example>& examples) const {
  const std::vector<Example> chosen = some_of(examples, head_.classes);
  std::vector<Int> labels(chosen.size());
  std::ranges::transform(chosen, labels.begin(), &Example::label);
  const Tensor features = features_of(chosen);

  const Parameter& weight = model_.parameters().at(head_.parameters[0]);
  const Parameter& bias = model_.parameters().at(head_.parameters.back());
  const bool has_bias = !bias.is(weight) && element_count(bias.shape()) == head_.classes &&
                        std::isnormal(head_.bias_scale);
  const Expr x = input("features", to_shape(features.shape()), DType::float64);
  const Expr ids = constant(Tensor::from(labels, {std::ssize(labels)}));
  // A pretrained network's features differ mostly in direction, but a small one's may in length.
  std::vector<Expr> found = discriminant(x, ids, head_.classes, has_bias, true);
  const std::vector<Expr> by_distance = discriminant(x, ids, head_.classes, has_bias, false);
  const Expr lengths_matter = less(by_distance[2], found[2] / 2 - 0.01);
  for (std::size_t i = 0; i < found.size(); ++i)
    found[i] = where(lengths_matter, by_distance[i], found[i]);
  const bool by_rows =
      element_count({weight.shape().begin(), weight.shape().begin() + head_.class_axis}) == 1;
  const Expr matrix = by_rows ? found[0] : found[0].transpose();
  FunctionOptions options{
      .updates = {{weight, matrix.reshape(weight.shape()).astype(weight.dtype())}},
      .threads = features_.threads()};
  if (has_bias)
    options.updates.emplace_back(
        bias, (found[1] / head_.bias_scale).reshape(bias.shape()).astype(bias.dtype()));
  return function({x}, {found[2]}, options)({features})[0].values<double>()[0];
}

}  // namespace faltung::cli
