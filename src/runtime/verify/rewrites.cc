#include <cfloat>
#include <cmath>
#include <random>

#include "ops/annotations.h"
#include "runtime/reference.h"
#include "runtime/verify/checks.h"
#include "runtime/verify/error_bound.h"

namespace faltung {
namespace {

// A sound rewrite changes a float64 result by rounding alone: far less than this of its size.
constexpr double kRelative = 1e-9;
// Where an output is all cancellation, its size says nothing. Then we shake every rounded value by
// this much, 500 times float64's rounding, and allow twice what that does to the output.
constexpr double kShake = 5e-14;
// Ties, as in a max pool, can break in many ways, and one shake tries only one of them.
constexpr int kShakes = 8;

double largest_finite(std::span<const double> values) {
  double largest = 0;
  for (const double v : values)
    largest = std::isfinite(v) ? std::max(largest, std::abs(v)) : largest;
  return largest;
}

class RewriteChecker {
 public:
  explicit RewriteChecker(const Subject& subject)
      : subject_(subject),
        arguments_(widened(subject.arguments)),
        original_(values_of(subject.graph)) {}

  /// What differs from the original after the rewrites that the trace allows.
  std::optional<Finding> difference(Trace& trace) {
    const std::vector<Tensor> rewritten = values_of(
        optimized(subject_.graph, *subject_.device, subject_.math, trace, subject_.extra_rules));
    // The stable forms exist to give a number where the original overflows.
    const bool stabilised = std::ranges::any_of(
        trace.entries(), [](const Trace::Entry& e) { return e.rewrite.starts_with("log_of_"); });
    for (std::size_t k = 0; k < original_.size(); ++k) {
      std::optional<Finding> finding = compare(k, rewritten[k], 0, stabilised);
      for (int shakes = 1; finding && shakes <= kShakes; shakes *= 2)
        finding = compare(k, rewritten[k], 2 * noise(k, shakes), stabilised);
      if (finding) return finding;
    }
    return {};
  }

 private:
  std::vector<Tensor> values_of(const Graph& graph, const Visitor& visit = {}) const {
    return evaluate(graph.outputs, graph.inputs, arguments_, visit);
  }

  /// The original's results, with every rounded value moved at random by up to this share.
  std::vector<Tensor> shaken_by(double share, unsigned seed) const {
    std::mt19937 random(seed);
    std::bernoulli_distribution upwards;
    std::uniform_real_distribution<double> part(0.5, 1);
    std::vector<Tensor> results = values_of(subject_.graph, [&](const Expr& x, Tensor& value) {
      const bool composite = !is_annotation(x) && x.node().op->expand(stand_ins(x.node()));
      if (!is_float(x.dtype()) || (is_exact(x) && !composite)) return;
      value = value.copy();
      // With one amount for a whole node, the shakes of two nodes cancel at no element.
      const double amount = share * part(random);
      for (double& v : value.mutable_values<double>())
        v = v * (upwards(random) ? 1 + amount : 1 - amount) + (v == 0 ? 0 : DBL_MIN);
    });
    for (Tensor& result : results) result = result.astype(DType::float64);
    return results;
  }

  /// Whether rounding decides if the element is finite, as next to a pole or in the root of a
  /// difference near zero. One of two opposite shakes then crosses that point.
  bool is_singular(std::size_t k, Int i, double original) const {
    if (shaken_.empty()) return false;
    const double a = shaken_[0][k].values<double>()[i];
    const double b = shaken_[1][k].values<double>()[i];
    const bool across_pole = a * b < 0 && std::max(std::abs(a), std::abs(b)) < std::abs(original);
    return across_pole || std::isfinite(a) != std::isfinite(original) ||
           std::isfinite(b) != std::isfinite(original);
  }

  /// How far this many shakes move the output. Each goes both ways: at a kink, such as a ReLU's at
  /// 0, only one direction changes the gradient.
  double noise(std::size_t k, int shakes) {
    while (std::ssize(shaken_) < 2 * Int{shakes}) {
      const auto seed = static_cast<unsigned>(shaken_.size());
      for (const double share : {kShake, -kShake}) shaken_.push_back(shaken_by(share, seed));
    }
    const Tensor before = original_[k].astype(DType::float64);
    std::vector<double> moves(before.size());
    double largest = 0;
    for (const std::vector<Tensor>& after : shaken_) {
      std::ranges::transform(after[k].values<double>(), before.values<double>(), moves.begin(),
                             std::minus{});
      largest = std::max(largest, largest_finite(moves));
    }
    return largest;
  }

  std::optional<Finding> compare(std::size_t k, const Tensor& rewritten, double noise,
                                 bool stabilised) const {
    const Tensor actual = rewritten.astype(DType::float64);
    const Tensor expected = original_[k].astype(DType::float64);
    const auto got = actual.values<double>();
    const auto wanted = expected.values<double>();
    const bool integers = rewritten.dtype() == DType::int64;
    const double tolerance = noise + (integers ? 0 : kRelative * largest_finite(wanted));
    for (Int i = 0; i < actual.size(); ++i) {
      if (integers && tolerance == 0
              ? rewritten.values<Int>()[i] == original_[k].values<Int>()[i]
              : got[i] == wanted[i] || std::abs(got[i] - wanted[i]) <= tolerance)
        continue;
      // Only strict math promises to keep Inf and NaN apart.
      const bool lost_too = subject_.math == Math::strict
                                ? std::isnan(got[i]) && std::isnan(wanted[i])
                                : !std::isfinite(got[i]);
      if (!std::isfinite(wanted[i]) && (stabilised || lost_too)) continue;
      if (is_singular(k, i, wanted[i])) continue;
      const Extents index = unravel(i, actual.shape());
      return Finding{.kind = "rewrite",
                     .name = {},
                     .node = {},
                     .index = index,
                     .actual = got[i],
                     .expected = wanted[i],
                     .tolerance = tolerance,
                     .message = text("changes output {} at {} to {:.9g} from {:.9g}", k, index,
                                     got[i], wanted[i])};
    }
    return {};
  }

  const Subject& subject_;
  std::vector<Tensor> arguments_, original_;
  std::vector<std::vector<Tensor>> shaken_;
};

}  // namespace

void check_rewrites(const Subject& subject, Verification& report) {
  if (!subject.device || !report.ok) return;
  RewriteChecker checker(subject);
  Trace all;
  std::optional<Finding> fault = checker.difference(all);
  report.rewrites += static_cast<int>(all.entries().size());
  if (!fault) return;
  std::size_t sound = 0;
  std::size_t faulty = all.entries().size();
  while (faulty - sound > 1) {
    const std::size_t middle = (sound + faulty) / 2;
    Trace some(middle);
    std::optional<Finding> found = checker.difference(some);
    (found ? faulty : sound) = middle;
    if (found) fault = std::move(found);
  }
  const Trace::Entry culprit =
      faulty > 0 ? all.entries()[faulty - 1] : Trace::Entry{"expand_composites", ""};
  fault->name = culprit.rewrite;
  fault->node = culprit.node;
  fault->message = text("the rewrite {}{} {}", culprit.rewrite,
                        culprit.node.empty() ? "" : in_node(culprit.node) + ",", fault->message);
  add_fault(report, *std::move(fault));
}

}  // namespace faltung
