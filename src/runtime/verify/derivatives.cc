// An objective weighs the outputs with random numbers. Its slope along a random direction must be
// the same by the gradient as by central differences. The next order's outputs are that gradient.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>

#include <cmath>
#include <random>

#include "ops/annotations.h"
#include "ops/map.h"
#include "passes/rules.h"
#include "runtime/reference.h"
#include "runtime/verify/checks.h"

namespace faltung {
namespace {

// A large step has little rounding error, and a small one crosses no kink. One of them must agree,
// unless the first three agree with each other instead.
constexpr std::array kSteps = {1e-6, 1e-7, 1e-8, 1e-10, 1e-4};
// Every element moves by at least this much of a step, so that small variables count too.
constexpr double kLeastMove = 0.1;
constexpr double kSlopeTolerance = 1e-6;
constexpr double kRounding = 1e-14;
constexpr double kJitter = 1e-3;

/// A conversion between float types that does not round, so that differences can see through it.
struct Unrounded {
  DType dtype;

  static std::string name() { return "astype"; }
  Type infer(Operands in) const { return {dtype, in[0].shape()}; }
  static constexpr auto along = same_axis;
  static constexpr auto rounding = exact;
  static void evaluate(const Node& /*node*/, Values in, Tensor& out) { out = in[0]; }
};

/// The graph without what would spoil differences: roundings, and unstable logarithms.
Exprs unrounded(const Exprs& outputs) {
  return transform(outputs, [](const Expr& x, Exprs in) {
    const bool rounds = as<Cast>(x) && is_float(x.dtype()) && is_float(in[0].dtype());
    const Expr y = rounds ? make(Unrounded{x.dtype()}, in) : with_inputs(x, std::move(in));
    const Expr stable = rules::stable_form(y);
    return stable ? stable : y;
  });
}

/// Terms whose weight is 0 are left out, whatever their value.
double inner_product(const Tensor& values, const Tensor& weights, bool of_magnitudes = false) {
  const auto x = values.values<double>();
  const auto w = weights.values<double>();
  long double total = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (w[i] != 0) total += of_magnitudes ? std::abs(x[i] * w[i]) : x[i] * w[i];
  }
  return static_cast<double>(total);
}

Int count_non_finite(const std::vector<Tensor>& tensors) {
  Int count = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != DType::float64) continue;
    count +=
        std::ranges::count_if(tensor.values<double>(), [](double v) { return !std::isfinite(v); });
  }
  return count;
}

class DerivativeChecker {
 public:
  DerivativeChecker(const Subject& subject, bool nearby)
      : nearby_(nearby), leaves_(subject.graph.inputs), point_(widened(subject.arguments)) {
    for (const Expr& x : topological_order(subject.graph.outputs)) {
      if (!as<State>(x) || !is_float(x.dtype())) continue;
      leaves_.push_back(x);
      point_.push_back(stored_value(x.node()).astype(DType::float64));
    }
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      if (!is_float(leaves_[i].dtype())) continue;
      variables_.push_back(i);
    }
    if (nearby) move_off_kinks(subject.graph.outputs);
    groups_.emplace_back();
    for (std::size_t k = 0; k < variables_.size(); ++k) {
      if (!nearby && k > 0) groups_.emplace_back();
      groups_.back().push_back(k);
    }
  }

  /// Checks the gradients of an objective of `outputs`, and returns them.
  Exprs check(Exprs outputs, int order, Verification& report) {
    std::erase_if(outputs, [](const Expr& y) { return !is_float(y.dtype()); });
    if (outputs.empty() || variables_.empty())
      fail(
          "there is no gradient to check: it takes a float output, and a float input or parameter");
    hold_stopped_values(unrounded(outputs));
    Exprs weights;
    weights_.clear();
    for (const Tensor& result : evaluate(outputs_, leaves_, point_)) {
      const Tensor values = random_like(result, 0, 1).astype(outputs[weights.size()].dtype());
      weights.push_back(constant(values));
      weights_.push_back(values.astype(DType::float64));
    }
    Exprs wrt;
    for (const std::size_t i : variables_) wrt.push_back(leaves_[i]);
    const Exprs gradients = vjp(outputs, wrt, weights);
    const std::vector<Tensor> slopes = evaluate(unrounded(gradients), leaves_, point_);
    for (const auto& group : groups_) {
      if (report.ok) check_direction(group, slopes, order, report);
    }
    return gradients;
  }

 private:
  /// Between 0.5 and 1 in size, with either sign.
  double draw() {
    const double u = std::uniform_real_distribution<double>(-0.5, 0.5)(random_);
    return u + std::copysign(0.5, u);
  }

  /// Random values of about share * |x| + floor; 0 where x is not finite, as under a mask.
  Tensor random_like(const Tensor& x, double share, double floor) {
    Tensor result = x.copy();
    for (double& v : result.mutable_values<double>())
      v = std::isfinite(v) ? draw() * (share * std::abs(v) + floor) : 0;
    return result;
  }

  /// Shrinks every value a little, and makes zeros positive, unless that leaves some domain.
  void move_off_kinks(const Exprs& outputs) {
    std::vector<Tensor> moved = point_;
    for (const std::size_t i : variables_) {
      moved[i] = moved[i].copy();
      for (double& v : moved[i].mutable_values<double>()) {
        const double share = kJitter * std::abs(draw());
        v = v == 0 ? share : v * (1 - share);
      }
    }
    const Int lost = count_non_finite(evaluate(outputs, leaves_, moved));
    if (lost == 0 || lost <= count_non_finite(evaluate(outputs, leaves_, point_))) point_ = moved;
  }

  /// What stop_gradient marks must not move with the variables.
  void hold_stopped_values(Exprs outputs) {
    outputs_ = std::move(outputs);
    held_ = topological_order(outputs_);
    std::erase_if(held_, [](const Expr& x) { return !as<StopGradient>(x); });
    held_values_ = evaluate(held_, leaves_, point_);
  }

  /// The objective, and the sum of its terms' sizes, a step away from the point.
  std::pair<double, double> objective(const std::map<std::size_t, Tensor>& direction,
                                      double step) const {
    Exprs known = leaves_;
    std::vector<Tensor> values = point_;
    for (const auto& [i, along] : direction) {
      values[i] = values[i].copy();
      const auto x = values[i].mutable_values<double>();
      std::ranges::transform(x, along.values<double>(), x.begin(),
                             [&](double v, double d) { return v + step * d; });
    }
    known.insert(known.end(), held_.begin(), held_.end());
    values.insert(values.end(), held_values_.begin(), held_values_.end());
    const std::vector<Tensor> results = evaluate(outputs_, known, values);
    std::pair<double, double> sums{0, 0};
    for (std::size_t k = 0; k < results.size(); ++k) {
      sums.first += inner_product(results[k], weights_[k]);
      sums.second += inner_product(results[k], weights_[k], true);
    }
    return sums;
  }

  struct Comparison {
    enum class Verdict : std::uint8_t { agree, differ, unclear };
    Verdict verdict;
    double slope, estimate, tolerance;
  };

  Comparison compare(const std::vector<std::size_t>& group, const std::vector<Tensor>& gradients,
                     double least_move) {
    std::map<std::size_t, Tensor> direction;
    double slope = 0;
    double size = 0;
    double terms = 1;
    for (const std::size_t k : group) {
      const Tensor& along = direction[variables_[k]] =
          random_like(point_[variables_[k]], 1, least_move);
      slope += inner_product(gradients[k], along);
      size += inner_product(gradients[k], along, true);
      terms += static_cast<double>(along.size());
    }
    // The slope's terms have random signs, so this is its typical size.
    const double typical = std::max(std::abs(slope), size / std::sqrt(terms));
    Comparison first{Comparison::Verdict::unclear, slope, 0, 0};
    int consistent = 0;
    for (const double step : kSteps) {
      const auto [ahead, magnitude] = objective(direction, step);
      const double estimate = (ahead - objective(direction, -step).first) / (2 * step);
      const double rounding = kRounding * std::max(magnitude, 1e-3) / step;
      // A step whose rounding error hides everything must not count as agreement.
      const double tolerance =
          kSlopeTolerance * typical +
          std::min(rounding, std::max(1e-3 * typical, rounding * step / kSteps[0]));
      if (step == kSteps[0]) first = {first.verdict, slope, estimate, tolerance};
      consistent +=
          std::abs(estimate - first.estimate) <= 0.05 * std::abs(slope - first.estimate) ? 1 : 0;
      if (consistent == 3)
        return {Comparison::Verdict::differ, slope, first.estimate, first.tolerance};
      if (std::isfinite(tolerance) && std::abs(estimate - slope) <= tolerance)
        return {Comparison::Verdict::agree, slope, estimate, tolerance};
    }
    return first;
  }

  void check_direction(const std::vector<std::size_t>& group, const std::vector<Tensor>& gradients,
                       int order, Verification& report) {
    using enum Comparison::Verdict;
    Comparison result = compare(group, gradients, kLeastMove);
    // Tiny values near a pole or the edge of a domain need steps in proportion to them.
    if (result.verdict == unclear) result = compare(group, gradients, 0);
    const std::string& name = leaves_[variables_[group[0]]].name();
    const std::string variable =
        group.size() > 1 ? "all inputs and parameters" : text("\"{}\"", name);
    Finding finding{.kind = "gradient",
                    .name = text("the derivative of order {} by {}", order, variable),
                    .node = group.size() > 1 ? "" : name,
                    .index = {},
                    .actual = result.slope,
                    .expected = result.estimate,
                    .tolerance = result.tolerance,
                    .message = {}};
    if (!std::isfinite(result.estimate)) {
      finding.message = finding.name + " cannot be checked, as the outputs are not finite close by";
      if (!nearby_) fail("{}", finding.message);
      report.non_finite = finding;
      return;
    }
    ++report.derivatives;
    if (result.verdict == agree) return;
    finding.message =
        text("{} is {:.9g} along a random direction, but finite differences give {:.9g}",
             finding.name, result.slope, result.estimate);
    add_fault(report, finding);
  }

  std::mt19937_64 random_{1};
  bool nearby_;
  Exprs leaves_;
  std::vector<Tensor> point_;
  /// The leaves that are floats, and the sets of them that are tested together.
  std::vector<std::size_t> variables_;
  std::vector<std::vector<std::size_t>> groups_;

  Exprs outputs_, held_;
  std::vector<Tensor> weights_, held_values_;
};

}  // namespace

void check_derivatives(const Subject& subject, const Differencing& how, Verification& report) {
  if (!report.ok) return;
  DerivativeChecker checker(subject, how.nearby);
  Subject derivative = subject;
  derivative.executable = nullptr;
  derivative.graph.outputs.resize(subject.graph.outputs.size() - subject.graph.updated.size());
  for (int order = 1; order <= how.order && report.ok; ++order) {
    derivative.graph.outputs = checker.check(derivative.graph.outputs, order, report);
    // Its steps are not those of the function itself.
    Verification compiled;
    check_steps(derivative, compiled);
    check_rewrites(derivative, compiled);
    report.steps += compiled.steps;
    report.rewrites += compiled.rewrites;
    for (std::optional<Finding>* finding : {&compiled.fault, &compiled.non_finite}) {
      if (!*finding) continue;
      (*finding)->step = -1;
      (*finding)->message = text("in the derivative of order {}, {}", order, (*finding)->message);
    }
    if (compiled.fault) add_fault(report, *compiled.fault);
    if (!report.non_finite) report.non_finite = compiled.non_finite;
  }
}

}  // namespace faltung
