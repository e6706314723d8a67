// Finds attention in the products, scales, biases and masks that exporters write it as.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/attention.h"
#include "functions/softmax.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "passes/rules.h"

namespace faltung::rules {
namespace {

/// The matrices of x in this batch, transposed or not.
Expr matrices(const Expr& x, Shape batch, bool transposed) {
  batch.insert(batch.end() - 2, {x.shape(-2), x.shape(-1)});
  batch.resize(batch.size() - 2);
  const Expr all = broadcast_to(x, batch);
  return transposed ? swapaxes(all, -1, -2) : all;
}

/// Whether x is a reshape that only regroups matrices.
bool regroups(const Expr& x) {
  return as<Reshape>(x) && x.ndim() >= 2 && operand(x).ndim() >= 2 &&
         operand(x).shape(-1) == x.shape(-1) && operand(x).shape(-2) == x.shape(-2);
}

/// Walks from the weights back to the product of queries and keys, and collects what it passes.
class Matcher {
 public:
  Matcher(Expr weights, const Facts& facts)
      : at_(std::move(weights)), shape_(at_.shape()), facts_(facts) {}

  /// The attention of `values`, whose batch is that of the weights; null if it is none.
  Expr match(const Expr& values) {
    if (!pass_softmax()) return {};
    pass_reshapes();
    pass_mask();
    for (pass_reshapes(); facts_.read_once(at_) && !as<Matmul>(at_); pass_reshapes()) {
      if (!pass_scale(at_) && !pass_bias()) return {};
    }
    if (!facts_.read_once(at_)) return {};
    const Matmul& product = *as<Matmul>(at_);
    Exprs in = at_.node().inputs;
    for (Expr& x : in) pass_scale(x);
    in = {regrouped(matrices(in[0], at_.shape(), product.transpose_a)),
          regrouped(matrices(in[1], at_.shape(), !product.transpose_b)), values, scale_};
    in.insert(in.end(), terms_.begin(), terms_.end());
    return make(op_, in);
  }

 private:
  Expr regrouped(const Expr& x) const {
    Shape shape = shape_;
    std::copy(x.shape().end() - 2, x.shape().end(), shape.end() - 2);
    return x.reshape(shape);
  }

  void step_to(std::size_t i) { at_ = Expr(operand(at_, i)); }

  void pass_reshapes() {
    while (regroups(at_) && facts_.read_once(at_)) step_to(0);
  }

  bool pass_softmax() {
    pass_reshapes();
    if (!facts_.read_once(at_)) return false;
    if (as<Where>(at_)) {
      // PyTorch's way to give zeros for a query that sees no key.
      const Expr& test = operand(at_);
      const auto is_weights = [&](const Expr& x) { return x.is(operand(at_, 2)); };
      if (!is_map(test, Scalar::not_equal) || uniform_value(operand(at_, 1)) != 0 ||
          !std::ranges::all_of(test.node().inputs, is_weights))
        return false;
      op_.zeros = Attention::Zeros::if_nan;
      step_to(2);
    }
    const auto* softmax = as<Softmax>(at_);
    if (softmax == nullptr || softmax->logarithm || softmax->axis != at_.ndim() - 1) return false;
    step_to(0);
    scale_ = ones({}, at_.dtype());
    return true;
  }

  void pass_mask() {
    if (!as<Where>(at_) || !facts_.read_once(at_)) return;
    const std::size_t kept = uniform_value(operand(at_, 2)) ? 1 : 2;
    const std::optional<double> fill = uniform_value(operand(at_, 3 - kept));
    if (!fill) return;
    op_.has_mask = true;
    op_.fill = *fill;
    terms_.push_back(regrouped(kept == 1 ? operand(at_) : logical_not(operand(at_))));
    step_to(kept);
  }

  /// If x is a value times a scalar or divided by one, x becomes that value.
  bool pass_scale(Expr& x) {
    const bool divides = is_map(x, Scalar::divide);
    if (!divides && !is_map(x, Scalar::multiply)) return false;
    for (const std::size_t i : {1, 0}) {
      const Expr& factor = before_broadcast(operand(x, i));
      if (elements(factor) != 1 || (divides && i == 0)) continue;
      scale_ = divides ? scale_ / factor.reshape({}) : scale_ * factor.reshape({});
      x = Expr(operand(x, 1 - i));
      return true;
    }
    return false;
  }

  bool leads_to_product(const Expr& x, int steps) const {
    if (!facts_.read_once(x) || facts_.fixed(x) || steps == 0) return false;
    if (as<Matmul>(x)) return true;
    const auto leads = [&](const Expr& y) { return leads_to_product(y, steps - 1); };
    return (as<Map>(x) || regroups(x)) && std::ranges::any_of(x.node().inputs, leads);
  }

  bool pass_bias() {
    constexpr int kMostSteps = 8;
    if (!is_map(at_, Scalar::add)) return false;
    const std::size_t scores = leads_to_product(operand(at_), kMostSteps) ? 0 : 1;
    // What scales the sum scales this term too.
    terms_.push_back(regrouped(operand(at_, 1 - scores) * scale_));
    step_to(scores);
    return true;
  }

  Expr at_;
  Shape shape_;
  const Facts& facts_;
  Attention op_;
  Expr scale_;
  /// The mask and the biases.
  Exprs terms_;
};

}  // namespace

Expr spelled_attention(const Expr& x, const Facts& facts) {
  const auto* op = as<Matmul>(x);
  if (op == nullptr || facts.math() == Math::strict || x.dtype() != DType::float32 || is_empty(x))
    return {};
  // Either weights times values, or the transpose of that.
  for (const bool transposed : {false, true}) {
    const Expr& weights = operand(x, transposed ? 1 : 0);
    const bool keys_last = transposed ? op->transpose_b : !op->transpose_a;
    if (!keys_last || !std::equal(x.shape().begin(), x.shape().end() - 2, weights.shape().begin()))
      continue;
    const Expr values = transposed ? matrices(operand(x, 0), x.shape(), !op->transpose_a)
                                   : matrices(operand(x, 1), x.shape(), op->transpose_b);
    if (const Expr y = Matcher(weights, facts).match(values))
      return transposed ? swapaxes(y, -1, -2) : y;
  }
  return {};
}

}  // namespace faltung::rules
