#include "ops/gather.h"

#include <faltung/elementwise.h>

#include "ops/reduce.h"

namespace faltung {
namespace {

/// Calls f(picked, source) with the flat positions of each element that the indices pick.
template <class F>
void for_each_pick(const Gather& op, const Extents& picked, const Extents& source,
                   const Tensor& indices, const F& f) {
  Extents index_strides = compact_strides(indices.shape());
  for (const int axis : op.shared) index_strides[axis] = 0;
  Extents strides = compact_strides(source);
  const Int along = std::exchange(strides[op.axis], 0);
  const auto values = indices.values<Int>();
  Int next = 0;
  for_each_index(picked, [&](const Extents& index) {
    const Int position =
        resolve_index(values[dot(index, index_strides)], source[op.axis], op.class_ids);
    f(next++, dot(index, strides) + position * along);
  });
}

}  // namespace

void index_out_of_range(Int index, Int size, bool class_id) {
  if (class_id) {
    fail("cross_entropy got the class id {}, but there are {} classes, numbered from 0",
         index < 0 ? index + size : index, size);
  }
  fail("index {} is out of range for an axis of size {}", index, size);
}

Type Gather::infer(Operands in) const {
  Type type = type_of(in[0]);
  for (int i = 0; i < in[0].ndim(); ++i) {
    const Size& size = in[1].shape(i);
    if (i == axis) {
      type.shape[i] = size;
    } else if (!contains(shared, i) && provably_differ(type.shape[i], size)) {
      fail<ShapeError>("x has size {} on axis {} but the indices have {}", type.shape[i], i, size);
    }
  }
  return type;
}

AxisMap Gather::along(Operands in, int i) const {
  if (i == axis) return Axes{kWhole, i};
  return contains(shared, i) ? first_operand(in, i) : same_axis(in, i);
}

Exprs Gather::gradient(const Expr& y, const Expr& g) const {
  return {make(Scatter{*this, operand(y).shape(axis)}, {g, operand(y, 1)}), {}};
}

void Gather::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  with_wide(out, [&]<class T>(std::span<T> y) {
    const auto x = in[0].values<T>();
    for_each_pick(*this, out.shape(), in[0].shape(), in[1],
                  [&](Int picked, Int source) { y[picked] = x[source]; });
  });
}

Type Scatter::infer(Operands in) const {
  if (provably_differ(in[0].shape(gather.axis), in[1].shape(gather.axis))) {
    fail<ShapeError>("there are {} values but {} indices", in[0].shape(gather.axis),
                     in[1].shape(gather.axis));
  }
  Type type = gather.infer(in);
  type.shape[gather.axis] = size;
  return type;
}

Roundoff Scatter::rounding(const Node& node) const {
  return {.terms =
              static_cast<double>(std::max<Int>(node.inputs[0].shape(gather.axis).value(), 1))};
}

Exprs Scatter::gradient(const Expr& y, const Expr& g) const {
  const Expr& x = operand(y);
  const auto back = [&](const Expr& each) { return make(gather, {each, operand(y, 1)}); };
  // For each value, the reduction of all that go where it goes.
  const auto grouped = [&](Scalar by, const Expr& values) {
    return back(make(Scatter{gather, size, by}, {values.astype(x.dtype()), operand(y, 1)}));
  };
  if (op == Scalar::add) return {back(g), {}};
  if (op != Scalar::multiply) {
    const Expr chosen = logical_or(equal(x, back(y)), isnan(x));
    return {where(chosen, back(g) / grouped(Scalar::add, chosen), 0), {}};
  }
  // The product of the others. Zeros are kept apart, as nothing can be divided by them. One alone
  // is its own sum, which keeps its derivative.
  const Expr is_zero = equal(x, 0);
  const Expr factor = where(is_zero, 1, x);
  const Expr zero = where(is_zero, x, 0);
  const Expr other_zeros = grouped(Scalar::add, is_zero) - is_zero;
  const Expr of_zeros =
      where(equal(other_zeros, 1), grouped(Scalar::add, zero) - zero, equal(other_zeros, 0));
  return {back(g) * (grouped(Scalar::multiply, factor) / factor) * of_zeros, {}};
}

void Scatter::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  with_wide(out, [&]<class T>(std::span<T> y) {
    std::ranges::fill(y, neutral<T>(op));
    const auto x = in[0].values<T>();
    for_each_pick(gather, in[0].shape(), out.shape(), in[1],
                  [&](Int picked, Int source) { y[source] = apply(op, y[source], x[picked]); });
  });
}

}  // namespace faltung
