#include "functions/integer_product.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/quantize.h"
#include "ops/conv.h"
#include "ops/movement.h"

namespace faltung {
namespace {

/// A vector shaped to run along one axis of an array.
Expr along_axis(const Expr& vector, int axis, int ndim) {
  Shape line(ndim, 1);
  line[axis] = elements(vector);
  return vector.reshape(line);
}

Expr exact_sums(const OpPtr& product, const Expr& x, const Expr& w, const Expr& zero) {
  const Conv* conv = as<Conv>(*product);
  if (conv == nullptr) {
    const Expr centred = x.astype(DType::int32) - zero.astype(DType::int32);
    return make_node(product, {centred, w.astype(DType::int32)});
  }
  // Convolutions take only floats, and float64 holds every such sum exactly.
  const int channels = Conv(*conv).operand_layout(0) == Channels::first ? 1 : x.ndim() - 1;
  const Expr centred =
      x.astype(DType::float64) - along_axis(zero, channels, x.ndim()).astype(DType::float64);
  const Expr sums = round(make_node(product, {centred, w.astype(DType::float64)}));
  return sums.astype(DType::int64).astype(DType::int32);
}

}  // namespace

int IntegerProduct::channel_axis(int ndim) const {
  const Conv* conv = as<Conv>(*product);
  return conv != nullptr && Conv(*conv).result_layout() == Channels::first ? 1 : ndim - 1;
}

Expr IntegerProduct::row(const Expr& table, Row which) {
  // While a table is being built, its rows are at hand.
  if (as<Concat>(table) && as<Reshape>(operand(table, which)))
    return operand(table, which).reshape({table.shape(1)});
  return slice_axis(table, 0, Int{which}, 1).reshape({table.shape(1)});
}

Expr IntegerProduct::table(const Exprs& rows) { return stack(rows); }

std::string IntegerProduct::attributes() const {
  return text("{}{}", product->attributes(), clamps() ? text("; clamp({}, {})", low, high) : "");
}

Expr IntegerProduct::expand(Operands in) const {
  const Expr sums = exact_sums(product, in[0], in[1], in[2]);
  if (dtype == DType::int32) return sums;
  const auto each = [&](Row which) {
    return along_axis(row(in[3], which), channel_axis(sums.ndim()), sums.ndim());
  };
  const Expr y = sums.astype(DType::float32) * each(scale) + each(bias);
  if (dtype == DType::float32) return clamps() ? minimum(maximum(y, low), high) : y;
  const Expr raised = where(greater(y, each(lowest)), y, each(lowest));
  return (round_as_float32(minimum(raised, each(highest))) + each(zero)).astype(dtype);
}

Expr centred_weights(const Expr& w, const Expr& zero) {
  const double middle = w.dtype() == DType::int8 ? 0 : 128;
  if (is_constant_where(zero, [&](double value) { return value == middle; }))
    return w.dtype() == DType::int8 ? w : flip_sign(w);
  return (w.astype(DType::int32) - zero.astype(DType::int32)).astype(DType::int16);
}

Expr integer_product(const OpPtr& product, const Expr& x, const Expr& zero, const Expr& w) {
  return make(IntegerProduct{product}, {as_unsigned(x), w, as_unsigned(zero)});
}

}  // namespace faltung
