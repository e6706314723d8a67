#include "ops/matmul.h"

#include "ops/map.h"

namespace faltung {

Extents matrices_read(const Extents& batch, Extents operand) {
  operand.resize(batch.size());
  Extents strides = compact_strides(operand);
  for (std::size_t axis = 0; axis < batch.size(); ++axis)
    strides[axis] *= operand[axis] == 1 ? 0 : 1;
  Extents result;
  for_each_index(batch, [&](const Extents& index) { result.push_back(dot(index, strides)); });
  return result;
}

std::string Matmul::attributes() const {
  std::vector<std::string_view> flags;
  if (transpose_a) flags.emplace_back("a transposed");
  if (transpose_b) flags.emplace_back("b transposed");
  if (broadcasts) flags.emplace_back("broadcasts");
  return join(flags, ", ");
}

Type Matmul::infer(Operands in) const {
  const Expr& a = in[0];
  const Expr& b = in[1];
  const Size& rows_of_b = b.shape(transpose_b ? -1 : -2);
  if (provably_differ(depth(a), rows_of_b)) {
    fail<ShapeError>("a has {} columns but b has {} rows", depth(a), rows_of_b);
  }
  Shape shape;
  for (int axis = 0; axis < a.ndim() - 2; ++axis) {
    if (!broadcasts && provably_differ(a.shape(axis), b.shape(axis))) {
      fail<ShapeError>("batch sizes {} and {} do not match", a.shape(axis), b.shape(axis));
    }
    shape.push_back(broadcasts && a.shape(axis) == 1 ? b.shape(axis)
                                                     : better_known(a.shape(axis), b.shape(axis)));
  }
  shape.push_back(a.shape(transpose_a ? -1 : -2));
  shape.push_back(b.shape(transpose_b ? -2 : -1));
  return {a.dtype(), shape};
}

AxisMap Matmul::along(Operands in, int axis) const {
  const int rows = in[0].ndim() - 2;
  const int columns = rows + 1;
  if (axis == rows) return Axes{transpose_a ? columns : rows, kWhole};
  if (axis == columns) return Axes{kWhole, transpose_b ? rows : columns};
  return same_axis(in, axis);
}

Exprs Matmul::gradient(const Expr& y, const Expr& g) const {
  const Expr& a = operand(y, 0);
  const Expr& b = operand(y, 1);
  return {transpose_a ? make(Matmul{transpose_b, true}, {b, g})
                      : make(Matmul{false, !transpose_b}, {g, b}),
          transpose_b ? make(Matmul{true, transpose_a}, {g, a})
                      : make(Matmul{!transpose_a, false}, {a, g})};
}

void Matmul::evaluate(const Node& node, Values in, Tensor& out) const {
  const Int m = out.shape().end()[-2];
  const Int n = out.shape().back();
  const Int k = depth(node.inputs[0]).value();
  const Extents batch(out.shape().begin(), out.shape().end() - 2);
  const Extents of_a = matrices_read(batch, extents(node.inputs[0]));
  const Extents of_b = matrices_read(batch, extents(node.inputs[1]));
  with_wide(out, [&]<class T>(std::span<T> y) {
    // Unsigned, so that integers wrap.
    using Sum = std::conditional_t<std::is_same_v<T, Int>, std::uint64_t, T>;
    for (Int position = 0; position < out.size(); ++position) {
      const Int i = position / n % m;
      const Int j = position % n;
      const T* a = in[0].values<T>().data() + of_a[position / (m * n)] * m * k;
      const T* b = in[1].values<T>().data() + of_b[position / (m * n)] * k * n;
      Sum total = 0;
      for (Int p = 0; p < k; ++p) {
        total += Sum(a[transpose_a ? p * m + i : i * k + p]) *
                 Sum(b[transpose_b ? j * k + p : p * n + j]);
      }
      y[position] = T(total);
    }
  });
  wrap(out, node.type.dtype);
}

double Matmul::flops(const Node& node) const {
  return 2.0 * static_cast<double>(element_count(node.type.shape).value()) *
         static_cast<double>(depth(node.inputs[0]).value());
}

}  // namespace faltung
