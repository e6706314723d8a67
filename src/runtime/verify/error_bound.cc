#include "runtime/verify/error_bound.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <cfloat>
#include <cmath>

#include "graph/walk.h"
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "runtime/reference.h"

namespace faltung {
namespace {

using ErrorBounds = std::vector<ErrorBound>;

/// A transform mixes a whole tile, so its error follows the largest values around an output rather
/// than that output's own terms. This is its share of the bound in `tile_magnitude`; 0 without one.
double tile_error(const Kernel& kernel) {
  if (kernel.algorithm == Algorithm::winograd_fp16) return 5e-3;
  return kernel.algorithm == Algorithm::winograd || kernel.algorithm == Algorithm::fft ? 1e-5 : 0;
}

/// The share of a term that rounding both of its factors may cost. TF32 truncates them to 11 bits,
/// and bfloat16 rounds them to 8.
double factor_error(Factors factors) {
  return factors == Factors::bfloat16 ? 0x1p-7 + 0x1p-16 : factors == Factors::tf32 ? 0x1p-9 : 0;
}

/// A float64 tensor of f(i).
template <class F>
Tensor tabulate(const Extents& shape, const F& f) {
  Tensor result = Tensor::empty(DType::float64, shape);
  double* out = result.mutable_values<double>().data();
  for (Int i = 0; i < result.size(); ++i) out[i] = f(i);
  return result;
}

/// The elements of a tensor as doubles; zeros if there is no tensor.
class Doubles {
 public:
  explicit Doubles(const Tensor& tensor) : held_(tensor ? tensor.astype(DType::float64) : tensor) {}
  double operator[](Int i) const { return held_ ? static_cast<const double*>(held_.data())[i] : 0; }

 private:
  Tensor held_;
};

template <class F>
Tensor mapped(const Tensor& tensor, const F& f) {
  return tabulate(tensor.shape(), [&f, x = Doubles(tensor)](Int i) { return f(x[i]); });
}

Tensor radius_of(const ErrorBound& x) {
  return x.radius ? x.radius : Tensor::zeros(DType::float64, x.value.shape());
}

/// The node's reference loop on float64 operands, whatever its own type.
Tensor run_loop(const Expr& x, const std::vector<Tensor>& operands) {
  Tensor out = Tensor::zeros(DType::float64, extents(x));
  x.node().op->evaluate(x.node(), operands, out);
  return out;
}

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? HUGE_VAL : std::abs(a - b);
}

/// An operand at one end of its range.
Tensor at_end(const ErrorBound& x, double sign, DType dtype) {
  if (!x.radius) return x.value;
  const Doubles value(x.value);
  const Doubles radius(x.radius);
  const Tensor end = tabulate(x.value.shape(), [&](Int i) {
    const double moved = value[i] + sign * radius[i];
    return dtype == DType::boolean ? std::clamp(moved, 0.0, 1.0) : moved;
  });
  return end.astype(x.value.dtype());
}

/// What the operands' radii do to an elementwise result: the widest swing at their corners.
Tensor swing(const Expr& x, const ErrorBounds& in, const Tensor& value) {
  const Doubles center(value);
  Tensor widest;
  for (unsigned corner = 0; corner < 1U << in.size(); ++corner) {
    std::vector<Tensor> ends;
    for (std::size_t k = 0; k < in.size(); ++k) {
      const bool high = (corner >> k & 1U) != 0;
      if (high && !in[k].radius) break;
      ends.push_back(at_end(in[k], high ? 1 : -1, operand(x, k).dtype()));
    }
    if (ends.size() < in.size()) continue;
    widest = tabulate(value.shape(),
                      [&, before = Doubles(widest), end = Doubles(evaluate_node(x, ends))](Int i) {
                        return std::max(before[i], distance(end[i], center[i]));
                      });
  }
  // Two things can happen between the corners: operands meet, and a divisor passes zero.
  const bool equality = is_map(x, Scalar::equal) || is_map(x, Scalar::not_equal);
  const bool wraps = is_map(x, Scalar::remainder) || is_map(x, Scalar::fmod);
  const bool divides = wraps || is_map(x, Scalar::divide) || is_map(x, Scalar::floor_divide) ||
                       is_map(x, Scalar::trunc_divide);
  const Doubles a(in.front().value), b(in.back().value), ra(in.front().radius),
      rb(in.back().radius);
  return tabulate(value.shape(), [&, corners = Doubles(widest)](Int i) {
    if (std::isinf(ra[i] + rb[i])) return HUGE_VAL;
    if (equality && ra[i] + rb[i] > 0 && std::abs(a[i] - b[i]) <= ra[i] + rb[i]) return 1.0;
    return divides && rb[i] > 0 && std::abs(b[i]) <= rb[i] ? HUGE_VAL : corners[i];
  });
}

/// A bound on the terms of a Winograd or FFT convolution for each image and output channel: every
/// weight times the largest input of its channel. For a weight gradient, dy takes the weights'
/// place.
Tensor tile_magnitude(const Expr& x, const std::vector<Tensor>& operands) {
  Conv op = *as<Conv>(x);
  const Exprs in = stand_ins(x.node());
  const int first = op.operand_layout(0) == Channels::last ? 1 : 2;
  const int rank = op.window.rank();
  op.window = {Extents(rank, 1), Extents(rank, 1), Shape(rank, 0), Shape(rank, 0)};
  if (!op.result_size.empty()) op.result_size.assign(rank, 1);
  const Expr largest = max(abs(in[0]), {.axis = axis_range(first, first + rank), .keepdims = true});
  const int second = op.pass == ConvPass::weight_grad && op.layouts.y == Channels::last ? 1 : 2;
  const Expr weights =
      sum(abs(in[1]), {.axis = axis_range(second, second + rank), .keepdims = true});
  return evaluate({broadcast_to(make(op, {largest, weights}), x.shape())}, in, operands)[0];
}

/// The rounding error of a sum or product, and that which its operands bring.
Tensor accumulation_radius(const Expr& x, const ErrorBounds& in, const Tensor& value,
                           Factors factors) {
  const ElementType::Precision& precision = type_info(x.dtype()).precision;
  const double terms = x.node().op->rounding(x.node()).terms;
  const auto* reduce = as<Reduce>(x);
  if (reduce != nullptr && reduce->op == Scalar::multiply) {
    // In some order, the partial products may leave the range of the type.
    const Doubles high(
        run_loop(x, {mapped(in[0].value, [](double v) { return std::max(1.0, std::abs(v)); })}));
    const Doubles low(run_loop(x, {mapped(in[0].value, [](double v) {
                                 return v == 0 ? 1 : std::min(1.0, std::abs(v));
                               })}));
    // The operands' radii can move it as far as they move the product of the sizes.
    const Tensor sizes = mapped(in[0].value, [](double v) { return std::abs(v); });
    const Doubles widest(run_loop(x, {at_end({sizes, in[0].radius}, 1, DType::float64)}));
    return tabulate(value.shape(), [&, y = Doubles(value)](Int i) {
      if (high[i] > precision.largest || low[i] < precision.smallest) return HUGE_VAL;
      return distance(widest[i], std::abs(y[i])) + terms * precision.roundoff * widest[i];
    });
  }
  // The worst case for a short sum. Long ones are added in blocks, and their errors partly cancel.

  const double share = (std::min(terms, 8 * std::sqrt(terms)) + 2) * precision.roundoff +
                       (as<Conv>(x) || as<Matmul>(x) ? factor_error(factors) : 0);
  std::vector<Tensor> sizes;
  std::vector<Tensor> widened_sizes;
  for (const ErrorBound& e : in) {
    const bool is_index = e.value.dtype() == DType::int64;
    sizes.push_back(is_index ? e.value : mapped(e.value, [](double v) { return std::abs(v); }));
    widened_sizes.push_back(
        !e.radius || is_index ? sizes.back() : at_end({sizes.back(), e.radius}, 1, DType::float64));
  }
  const bool exact = std::ranges::none_of(in, &Tensor::operator bool, &ErrorBound::radius);
  const Tensor magnitude = run_loop(x, sizes);
  const Doubles size(magnitude);
  const Doubles widened_size(exact ? magnitude : run_loop(x, widened_sizes));
  return tabulate(value.shape(), [&, y = Doubles(value)](Int i) {
    if (!std::isfinite(y[i])) return exact ? 0 : HUGE_VAL;
    if (!(widened_size[i] <= precision.largest)) return HUGE_VAL;
    return widened_size[i] - size[i] + share * widened_size[i] + terms * precision.smallest;
  });
}

/// The radius of an operation that does not round, from those of the elements that it reads.
Tensor carried_radius(const Expr& x, const ErrorBounds& in) {
  std::vector<Tensor> radii;
  std::ranges::transform(in, std::back_inserter(radii), radius_of);
  if (as<Gather>(x)) radii[1] = in[1].value;
  if (const auto* reduce = as<Reduce>(x)) {
    // An integer product with an uncertain factor can be anything.
    if (reduce->op == Scalar::multiply)
      radii[0] = mapped(radii[0], [](double r) { return r > 0 ? HUGE_VAL : 0; });
    const Scalar op = reduce->op == Scalar::add ? Scalar::add : Scalar::maximum;
    return run_loop(make(Reduce{op, reduce->axes}, {operand(x).astype(DType::float64)}), radii);
  }
  return run_loop(x, radii);
}

/// The radius after an elementwise operation has rounded its result.
Tensor rounded(const Expr& x, const ErrorBound& y) {
  const ElementType::Precision& precision = type_info(x.dtype()).precision;
  const double share = x.node().op->rounding(x.node()).ulps * 2 * precision.roundoff;
  return tabulate(
      y.value.shape(), [&, value = Doubles(y.value), radius = Doubles(y.radius)](Int i) {
        const double size = std::abs(value[i]);
        if (!std::isfinite(size)) return radius[i];
        const double total = radius[i] + share * (size + radius[i]) + precision.smallest;
        return size + total > precision.largest ? HUGE_VAL : total;
      });
}

ErrorBound bound_node(const Expr& x, const ErrorBounds& in, const Kernel& kernel) {
  const Exprs operands = stand_ins(x.node());
  if (const Expr expansion = x.node().op->expand(operands)) {
    NodeMap<ErrorBound> known;
    for (std::size_t i = 0; i < in.size(); ++i) known[&operands[i].node()] = in[i];
    for (const Expr& y : topological_order({expansion})) {
      if (!known.contains(&y.node()))
        known[&y.node()] = bound_node(y, lookup(known, y.node().inputs), kernel);
    }
    return known.at(&expansion.node());
  }

  std::vector<Tensor> values;
  std::ranges::transform(in, std::back_inserter(values), &ErrorBound::value);
  ErrorBound y{evaluate_node(x, values)};
  if (count(x) == 0) return y;
  const bool exact_operands = std::ranges::none_of(in, &Tensor::operator bool, &ErrorBound::radius);
  if (is_map(x, Scalar::trunc_divide) && is_float(x.dtype())) {
    // The quotient is rounded before it is cut off, and may so reach the next whole number.
    y.radius = swing(x, {{in[0].value, rounded(x, in[0])}, in[1]}, y.value);
    y.radius = rounded(x, y);
  } else if (is_elementwise(x)) {
    if (!exact_operands) y.radius = swing(x, in, y.value);
    if (!is_exact(x)) y.radius = rounded(x, y);
  } else if (as<Conv>(x) && x.dtype() == DType::float32 && tile_error(kernel) > 0) {
    y.radius = mapped(tile_magnitude(x, values), [&](double size) {
      // The transforms scale values up by a few thousand at most.
      return size < FLT_MAX / 1e4 ? tile_error(kernel) * size + FLT_MIN : HUGE_VAL;
    });
  } else if (!is_exact(x)) {
    y.radius = accumulation_radius(x, in, y.value, kernel.factors);
  } else if (!exact_operands && !as<ArgReduce>(x)) {
    y.radius = carried_radius(x, in);
  }
  return y;
}

}  // namespace

bool is_exact(const Expr& x) {
  return !is_float(x.dtype()) || !x.node().op->rounding(x.node()).rounds();
}

ErrorBound bound_error(const Expr& step, Values operands, const Kernel& kernel) {
  ErrorBounds in;
  for (const Tensor& value : operands) in.push_back({value});
  return bound_node(step, in, kernel);
}

}  // namespace faltung
