#include "ops/ranking.h"

namespace faltung {
namespace {

/// The order of ranks: that of numbers, with NaN above them all.
template <class T>
bool ranks_above(T a, T b) {
  return a > b || (std::isnan(a) && !std::isnan(b));
}

/// 0 to size - 1, best first by `value`.
template <class F>
Extents ranked(Int size, bool largest, const F& value) {
  Extents order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](Int i, Int j) {
    return largest ? ranks_above(value(i), value(j)) : ranks_above(value(j), value(i));
  });
  return order;
}

}  // namespace

Type ArgTopK::infer(Operands in) const {
  Shape shape = in[0].shape();
  if (provably_negative(k) || provably_negative(shape[axis] - k)) {
    fail<ShapeError>("k is {}, but must be from 0 to {}", k, shape[axis]);
  }
  shape[axis] = k;
  return {DType::int64, shape};
}

void ArgTopK::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  const AroundAxis n = around_axis(in[0].shape(), axis);
  const auto y = out.mutable_values<Int>();
  for (Int line = 0; line < n.outer * n.inner && !y.empty(); ++line) {
    const auto at = [&](Int length, Int i) {
      return (line / n.inner * length + i) * n.inner + line % n.inner;
    };
    const auto rank = [&](auto x) {
      return ranked(n.length, largest, [&](Int i) { return x[at(n.length, i)]; });
    };
    const Extents order =
        is_float(in[0].dtype()) ? rank(in[0].values<double>()) : rank(in[0].values<Int>());
    for (Int i = 0; i < k.value(); ++i) y[at(k.value(), i)] = order[i];
  }
}

Type NonMaxSuppression::infer(Operands in) const {
  const Expr& scores = in[1];
  if (scores.ndim() != 3 ||
      !std::ranges::equal(in[0].shape(), Shape{scores.shape(0), scores.shape(2), 4},
                          std::not_fn(provably_differ))) {
    fail<ShapeError>("boxes must be (N, boxes, 4), and scores (N, classes, boxes)");
  }
  return {DType::int64, {scores.shape(0), scores.shape(1), minimum(scores.shape(2), most)}};
}

void NonMaxSuppression::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  const Int classes = in[1].shape()[1];
  const Int count = in[1].shape()[2];
  const Int width = out.shape()[2];
  for (Int line = 0; line * width < out.size(); ++line) {
    const double* boxes = in[0].values<double>().data() + line / classes * count * 4;
    const double* scores = in[1].values<double>().data() + line * count;
    Extents left = ranked(count, true, [&](Int i) { return scores[i]; });
    std::erase_if(left, [&](Int i) { return scores[i] <= in[3].values<double>()[0]; });
    for (Int& best : out.mutable_values<Int>().subspan(line * width, width)) {
      best = left.empty() ? -1 : left[0];
      std::erase_if(left, [&](Int i) {
        return i == best || overlap(boxes + 4 * best, boxes + 4 * i, in[2].values<double>()[0]);
      });
    }
  }
}

}  // namespace faltung
