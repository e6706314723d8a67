#include "ops/reduce.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "ops/map.h"
#include "ops/movement.h"

namespace faltung {
namespace {

void refuse_empty(const Expr& x, int axis) {
  if (x.shape(axis) == 0) fail<ShapeError>("axis {} is empty, so it has no extreme", axis);
}

/// At each position, the product of all other elements along the axis. Nothing is divided, so
/// zeros are right at every order.
Expr product_of_others(const Expr& x, int axis) {
  const auto product_before = [&](const Expr& values) {
    Shape line(x.ndim(), 1);
    line[axis] = x.shape(axis);
    const Expr first = equal(arange(line[axis]), 0).astype(x.dtype()).reshape(line);
    return make(Scan{axis, false}, {values, broadcast_to(first, x.shape())});
  };
  return product_before(x) * flip(product_before(flip(x, Axes{axis})), Axes{axis});
}

/// result[i] = x[i + 1], and 0 at the end.
Expr shift_back(const Expr& x, int axis) {
  const Size& size = x.shape(axis);
  return slice_axis(pad_axis(x, axis, 0, size + 1), axis, 1, size);
}

}  // namespace

std::string Reduce::name() const {
  if (op == Scalar::add) return "sum";
  if (op == Scalar::multiply) return "prod";
  return op == Scalar::minimum ? "min" : "max";
}

Type Reduce::infer(Operands in) const {
  Type type = type_of(in[0]);
  for (const int axis : axes) {
    if (op == Scalar::minimum || op == Scalar::maximum) refuse_empty(in[0], axis);
    type.shape[axis] = 1;
  }
  return type;
}

Exprs Reduce::gradient(const Expr& y, const Expr& g) const {
  const Expr& x = operand(y);
  if (op == Scalar::add) return {broadcast_to(g, x.shape())};
  if (op == Scalar::multiply) {
    Expr result = g;
    Expr rest = x;
    for (const int axis : axes) {
      result = result * product_of_others(rest, axis);
      rest = prod(rest, {.axis = axis, .keepdims = true});
    }
    return {result};
  }
  const Expr chosen = logical_or(equal(x, y), isnan(x));
  return {where(chosen, g / sum(chosen.astype(x.dtype()), {.axis = axes, .keepdims = true}), 0)};
}

void Reduce::evaluate(const Node& node, Values in, Tensor& out) const {
  Extents strides = compact_strides(out.shape());
  for (const int axis : axes) strides[axis] = 0;
  if (op == Scalar::add && out.dtype() == DType::float64) {
    // In float64, a long sum would have more error than the kernel that it is to judge.
    std::vector<long double> totals(out.size());
    const double* x = in[0].values<double>().data();
    for_each_index(in[0].shape(),
                   [&](const Extents& index) { totals[dot(index, strides)] += *x++; });
    std::ranges::copy(totals, out.mutable_values<double>().begin());
    return;
  }
  with_wide(out, [&]<class T>(std::span<T> y) {
    std::ranges::fill(y, neutral<T>(op));
    const T* x = in[0].values<T>().data();
    for_each_index(in[0].shape(), [&](const Extents& index) {
      T& total = y[dot(index, strides)];
      total = apply(op, total, *x++);
    });
  });
  wrap(out, node.type.dtype);
}

Type ArgReduce::infer(Operands in) const {
  refuse_empty(in[0], axis);
  Shape shape = in[0].shape();
  shape[axis] = 1;
  return {DType::int64, shape};
}

void ArgReduce::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  const AroundAxis n = around_axis(in[0].shape(), axis);
  const auto y = out.mutable_values<Int>();
  const auto search = [&](auto x) {
    for (Int i = 0; i < n.outer * n.inner; ++i) {
      const auto at = [&](Int k) {
        return x[(i / n.inner * n.length + k) * n.inner + i % n.inner];
      };
      for (Int k = 1; k < n.length && !std::isnan(at(y[i])); ++k) {
        if (std::isnan(at(k)) || (largest ? at(k) > at(y[i]) : at(k) < at(y[i]))) y[i] = k;
      }
    }
  };
  if (in[0].dtype() == DType::float64) {
    search(in[0].values<double>());
  } else {
    search(in[0].values<Int>());
  }
}

Type Scan::infer(Operands in) { return {in[1].dtype(), common_shape(in)}; }

Exprs Scan::gradient(const Expr& y, const Expr& g) const {
  const Expr by_b = make(Scan{axis, !reverse}, {operand(y), g});
  return {reverse ? by_b * shift_back(y, axis) : shift_back(by_b, axis) * y, by_b};
}

void Scan::evaluate(const Node& node, Values in, Tensor& out) const {
  const Int inner = around_axis(out.shape(), axis).inner;
  const Int length = out.shape()[axis];
  with_wide(out, [&]<class T>(std::span<T> y) {
    const auto a = in[0].values<T>();
    const auto b = in[1].values<T>();
    for (Int k = 0; k < out.size(); ++k) {
      const Int i = reverse ? out.size() - 1 - k : k;
      y[i] = b[i];
      if (k / inner % length == 0) continue;
      const Int previous = reverse ? i + inner : i - inner;
      const T carried = apply(Scalar::multiply, a[std::min(i, previous)], y[previous]);
      y[i] = apply(Scalar::add, b[i], carried);
    }
  });
  wrap(out, node.type.dtype);
}

}  // namespace faltung
