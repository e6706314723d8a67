#include "ops/map.h"

#include <faltung/elementwise.h>

namespace faltung {

Shape common_shape(Operands in) {
  Shape shape = in[0].shape();
  for (const Expr& x : in.subspan(1)) {
    if (x.shape().size() != shape.size()) fail<ShapeError>("the operands' ranks differ");
    for (int axis = 0; axis < x.ndim(); ++axis) {
      if (provably_differ(shape[axis], x.shape(axis))) {
        const bool one = shape[axis] == 1 || x.shape(axis) == 1;
        fail<ShapeError>("sizes {} and {} on axis {} do not match{}", shape[axis], x.shape(axis),
                         axis, one ? "; only a size declared as 1 broadcasts" : "");
      }
      shape[axis] = better_known(shape[axis], x.shape(axis));
    }
  }
  return shape;
}

void wrap(Tensor& values, DType dtype) {
  if (!is_float(dtype)) values = values.astype(dtype).astype(DType::int64);
}

Type Map::infer(Operands in) const {
  const DType dtype = in[0].dtype();
  if (in.back().dtype() != dtype || !is_computed(dtype) ||
      (is_float(dtype) ? rule(op).real == nullptr : rule(op).integer == nullptr)) {
    bug("the operands were not promoted");
  }
  return {is_comparison(op) ? DType::boolean : dtype, common_shape(in)};
}

Exprs Map::gradient(const Expr& y, const Expr& g) const {
  const Exprs& in = y.node().inputs;
  if (rule(op).gradient == nullptr) return Exprs(in.size());
  return rule(op).gradient({.a = in.front(), .b = in.back(), .y = y, .g = g});
}

void Map::evaluate(const Node& node, Values in, Tensor& out) const {
  const auto apply = [&]<class T>(T (*f)(T, T)) {
    Tensor result = Tensor::empty(dtype_of<T>(), out.shape());
    std::ranges::transform(in.front().values<T>(), in.back().values<T>(),
                           result.mutable_values<T>().begin(), f);
    out = result.astype(out.dtype());
  };
  if (in[0].dtype() == DType::float64) {
    apply(rule(op).real);
  } else {
    apply(rule(op).integer);
  }
  wrap(out, node.type.dtype);
}

Type Where::infer(Operands in) {
  if (in[0].dtype() != DType::boolean || in[1].dtype() != in[2].dtype()) {
    bug("the operands were not promoted");
  }
  return {in[1].dtype(), common_shape(in)};
}

Exprs Where::gradient(const Expr& y, const Expr& g) {
  return {{}, where(operand(y), g, 0), where(operand(y), 0, g)};
}

void Where::evaluate(const Node& /*node*/, Values in, Tensor& out) {
  with_wide(out, [&]<class T>(std::span<T> y) {
    const auto condition = in[0].values<Int>();
    const auto a = in[1].values<T>();
    const auto b = in[2].values<T>();
    for (std::size_t i = 0; i < y.size(); ++i) y[i] = condition[i] != 0 ? a[i] : b[i];
  });
}

Roundoff Cast::rounding(const Node& node) const {
  return {.ulps = item_size(node.inputs[0].dtype()) < item_size(dtype) ? 0 : 1};
}

Exprs Cast::gradient(const Expr& y, const Expr& g) { return {g.astype(operand(y).dtype())}; }

void Cast::evaluate(const Node& node, Values in, Tensor& out) const {
  // A reference value of uint64 is held as its bits.
  const bool holds_bits = node.inputs[0].dtype() == DType::uint64;
  out = (holds_bits ? in[0].astype(DType::uint64) : in[0]).astype(dtype).astype(wide_type(dtype));
}

}  // namespace faltung
