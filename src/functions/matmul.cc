// NumPy's matmul: vectors, broadcasting and types around the primitive.
#include "functions/matmul.h"

#include <faltung/array.h>

#include "functions/promote.h"
#include "ops/matmul.h"

namespace faltung {
namespace {

/// The product of two operands of at least two axes each.
Expr matrix_product(const Expr& a, const Expr& b, const auto& multiply) {
  Shape batch_a(a.shape().begin(), a.shape().end() - 2);
  const Shape batch_b(b.shape().begin(), b.shape().end() - 2);
  if (batch_b.empty() && !batch_a.empty()) {
    // One tall product, so that b is not repeated.
    batch_a.push_back(a.shape(-2));
    const Expr y = multiply(a.reshape({element_count(batch_a), a.shape(-1)}), b);
    batch_a.push_back(b.shape(-1));
    return y.reshape(batch_a);
  }
  const auto over_batch = [batch = broadcast_shapes(batch_a, batch_b)](const Expr& x) {
    Shape shape = batch;
    shape.insert(shape.end(), x.shape().end() - 2, x.shape().end());
    return stretch(x, shape);
  };
  return multiply(over_batch(a), over_batch(b));
}

}  // namespace

Expr matmul_by(const Expr& a, const Expr& b,
               const std::function<Expr(const Expr&, const Expr&)>& multiply) {
  if (a.ndim() == 0 || b.ndim() == 0) fail<ShapeError>("an operand is a scalar ({}, {})", a, b);
  const Expr y = matrix_product(a.ndim() == 1 ? expand_dims(a, {0}) : a,
                                b.ndim() == 1 ? expand_dims(b, {1}) : b, multiply);
  Axes added;
  if (a.ndim() == 1) added.push_back(-2);
  if (b.ndim() == 1) added.push_back(-1);
  return squeeze(y, added);
}

Expr matmul(const Expr& a, const Expr& b) {
  return in_context("matmul", [&] {
    const DType dtype = result_type(Exprs{a, b});
    const DType compute = product_type(dtype);
    const auto multiply = [](const Expr& x, const Expr& y) { return make(Matmul{}, {x, y}); };
    return matmul_by(a.astype(compute), b.astype(compute), multiply).astype(dtype);
  });
}

}  // namespace faltung
