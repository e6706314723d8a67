// Matrix products: of floats by the driver, and of integers as a reduction.
#include "ops/matmul.h"

#include "gpu/kernels/kernels.h"
#include "gpu/kernels/matrices.h"
#include "gpu/kernels/reduce.h"

namespace faltung::gpu {
namespace {

/// An operand's strides, with 0 where it repeats.
Extents strides_of(const Expr& x) {
  Extents strides = compact_strides(extents(x));
  for (int axis = 0; axis < x.ndim(); ++axis) strides[axis] *= x.shape(axis) == 1 ? 0 : 1;
  return strides;
}

void multiply_integers(CommandList& list, const Node& node, const Matmul& op) {
  const DType dtype = node.type.dtype;
  // Over (batch..., m, k, n).
  Extents shape = extents(node);
  shape.insert(shape.end() - 1, op.depth(node.inputs[0]).value());
  Extents a = strides_of(node.inputs[0]);
  Extents b = strides_of(node.inputs[1]);
  if (op.transpose_a) std::reverse(a.end() - 2, a.end());
  if (op.transpose_b) std::reverse(b.end() - 2, b.end());
  a.push_back(0);
  b.insert(b.end() - 2, 0);
  const Formula terms{shape,
                      {{Ref::operand(0), dtype, a}, {Ref::operand(1), dtype, b}},
                      {{Region::Instruction::Kind::map, Scalar::multiply, dtype, {0, 1}}}};
  reduce(list, {Scalar::add, {static_cast<int>(shape.size()) - 2}}, terms, Ref::result());
}

/// An operand with a matrix of its own for each product.
Ref repeated(CommandList& list, const Node& node, std::size_t i) {
  const Expr& x = node.inputs[i];
  Extents shape = extents(node);
  std::ranges::copy(std::span<const Int>(extents(x)).last(2), shape.end() - 2);
  if (shape == extents(x)) return Ref::operand(i);
  const Ref copies = list.scratch(product(shape), x.dtype());
  store(list, {shape, {{Ref::operand(i), x.dtype(), strides_of(x)}}}, copies);
  return copies;
}

}  // namespace

void lower_matmul(Lowered& lowered, const Node& node, const WithEpilogue& fused) {
  CommandList& list = lowered.list;
  const Matmul& op = *as<Matmul>(*fused.product);
  const DType dtype = node.type.dtype;
  if (!is_float(dtype)) return multiply_integers(list, node, op);

  const Extents shape = extents(node);
  Int m = shape[shape.size() - 2];
  const Int n = shape.back();
  const Int k = op.depth(node.inputs[0]).value();
  Int batch = product(shape) / (m * n);
  // If all products share b, they are one tall product.
  const bool is_tall = count(node.inputs[1]) == k * n && !op.transpose_a;
  if (is_tall) m *= std::exchange(batch, 1);
  Ref a = repeated(list, node, 0);
  Ref b = is_tall ? Ref::operand(1) : repeated(list, node, 1);

  Gemm gemm = padded(list.target, {dtype, batch, m, n, k, op.transpose_a, op.transpose_b});
  if (gemm.m != m || gemm.k != k) {
    const auto from =
        Matrices::compact(a, dtype, batch, m, k, std::exchange(gemm.transpose_a, false));
    a = list.scratch(batch * gemm.m * gemm.k, dtype);
    pack(list, from, a, gemm.m, gemm.k);
  }
  if (gemm.k != k || gemm.n != n || (op.transpose_b && !list.target.transposes)) {
    auto from = Matrices::compact(b, dtype, batch, k, n, std::exchange(gemm.transpose_b, false));
    const Int size = batch * gemm.k * gemm.n;
    if (b == Ref::operand(1)) {
      from.at = Ref::operand(0);
      pack(lowered.pack(size, dtype), from, Ref::result(), gemm.k, gemm.n);
    } else {
      b = list.scratch(size, dtype);
      pack(list, from, b, gemm.k, gemm.n);
    }
  }
  if (is_plain(fused) && gemm.m == m && gemm.n == n)
    return multiply(list, gemm, a, b, Ref::result());
  const Ref c = list.scratch(batch * gemm.m * gemm.n, dtype);
  multiply(list, gemm, a, b, c);
  store(list, {c, 0, gemm.m, gemm.n}, Matrices::compact(Ref::result(), dtype, batch, m, n, false),
        fused, 0);
}

}  // namespace faltung::gpu
