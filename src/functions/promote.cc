#include "functions/promote.h"

#include <optional>

#include "ops/annotations.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/movement.h"

namespace faltung {
namespace {

/// Whether an integer type has every value of another.
bool holds(DType wide, DType narrow) {
  return type_info(wide).lowest() <= type_info(narrow).lowest() &&
         type_info(wide).highest() >= type_info(narrow).highest();
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (is_float(a) && compute_type(a) == compute_type(b)) return compute_type(a);
  for (const DType both : {a, b, DType::int32, DType::int64}) {
    if (!is_float(a) && holds(both, a) && holds(both, b)) return both;
  }
  fail("{} and {} do not mix; convert one with astype", a, b);
}

/// A plain array of integers keeps its own type beside an expression of that type.
DType plain_type(DType dtype, std::span<const Operand> operands) {
  const auto has_it = [dtype](const Operand& operand) {
    const auto* x = std::get_if<Expr>(&operand.value());
    return x != nullptr && x->dtype() == dtype;
  };
  return std::ranges::any_of(operands, has_it) ? dtype : widened_type(dtype);
}

}  // namespace

DType result_type(std::span<const Operand> operands) {
  std::optional<DType> typed;
  bool has_integer = false;
  bool has_float = false;
  for (const Operand& operand : operands) {
    const Operand::Value& value = operand.value();
    std::optional<DType> own;
    if (const auto* x = std::get_if<Expr>(&value)) own = x->dtype();
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      // A plain array of floats adapts as a plain float does: NumPy makes float64 unasked.
      if (!is_float(tensor->dtype())) own = plain_type(tensor->dtype(), operands);
      has_float |= is_float(tensor->dtype());
    }
    if (own) typed = promote(typed.value_or(*own), *own);
    has_integer |= std::holds_alternative<Size>(value);
    has_float |= std::holds_alternative<double>(value);
  }
  const DType dtype = typed.value_or(DType::boolean);
  if (has_float) return real_type(dtype);
  return has_integer && dtype == DType::boolean ? DType::int64 : dtype;
}

DType result_type(const Exprs& operands) {
  std::vector<Operand> present;
  std::ranges::copy_if(operands, std::back_inserter(present), &Expr::operator bool);
  return result_type(present);
}

Expr to_expr(const Operand& operand, DType dtype) {
  const Operand::Value& value = operand.value();
  if (const auto* x = std::get_if<Expr>(&value)) return x->astype(dtype);
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    const bool may_not_fit = tensor->dtype() == DType::uint64 && dtype == DType::int64;
    return constant(may_not_fit ? convert_argument(*tensor, dtype) : tensor->astype(dtype));
  }
  if (const auto* real = std::get_if<double>(&value)) return make(Literal{dtype, *real});
  const Size* size = std::get_if<Size>(&value);
  const Literal literal{dtype, size != nullptr ? *size : Size(std::get<bool>(value))};
  if (size != nullptr && is_constant(*size)) literal.tensor();  // refuses one that does not fit
  return make(literal);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  for (std::size_t i = 1; i <= shorter.size(); ++i) {
    Size& size = result[result.size() - i];
    const Size& other = shorter[shorter.size() - i];
    if (other == 1) continue;
    if (size != 1 && provably_differ(size, other)) {
      fail<ShapeError>("the shapes {} and {} do not broadcast", a, b);
    }
    size = size == 1 ? other : better_known(size, other);
  }
  return result;
}

Expr stretch(const Expr& x, const Shape& shape) {
  if (x.shape().size() > shape.size()) fail<ShapeError>("{} has more axes than {}", x, shape);
  Shape lifted(shape.size() - x.shape().size(), 1);
  lifted.insert(lifted.end(), x.shape().begin(), x.shape().end());
  Broadcast op;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (lifted[axis] != 1 || shape[axis] == 1) continue;
    op.axes.push_back(axis);
    op.sizes.push_back(shape[axis]);
  }
  return op.axes.empty() ? x.reshape(lifted) : make(op, {x.reshape(lifted)});
}

Expr expect_shape(const Expr& x, const Shape& shape, std::string what) {
  if (x.shape() == shape) return x;
  const ExpectShape op{shape, std::move(what)};
  op.check(x);
  return make(op, {x});
}

Expr per_channel(const Expr& values, const Expr& x, std::string what) {
  Shape shape(x.ndim(), 1);
  shape[1] = x.shape(1);
  return expect_shape(values, {x.shape(1)}, std::move(what)).reshape(shape);
}

Expr Expr::astype(DType dtype) const {
  return dtype == this->dtype() ? *this : make(Cast{dtype}, {*this});
}

}  // namespace faltung
