// Float arrays that take the type of the expression beside them, as they do at an operator: NumPy
// makes float64 unasked.
#pragma once

#include "convert.h"

namespace faltung::python {

/// `value` as an operand beside x.
inline Expr beside(const Expr& x, nb::handle value) {
  if (nb::isinstance<ExprObject>(value) || !Convert<Operand>::accepts(value))
    return load<Expr>(value);
  const Tensor data = load_in_own_type(value);
  if (!is_float(data.dtype())) return constant(data.dtype() == x.dtype() ? data : widen(data));
  return constant(data.astype(is_float(x.dtype()) ? x.dtype() : DType::float32));
}

/// An operand that stays a Python value until the others are known. None is no expression.
struct Adaptive {
  nb::handle value;
};
template <>
struct Convert<Adaptive> {
  static constexpr auto Name = Convert<Expr>::Name;
  static Adaptive load(nb::handle value) { return {value}; }
};

/// f(arguments...), with each Adaptive among them as an expression.
template <class F, class... Arguments>
Expr call_adapted(const F& f, const Arguments&... arguments) {
  Expr first;
  const auto find_first = [&]<class T>(const T& x) {
    if constexpr (std::same_as<T, Adaptive>) {
      if (!first && nb::isinstance<ExprObject>(x.value)) first = load<Expr>(x.value);
    }
  };
  (find_first(arguments), ...);
  const auto adapted = [&]<class T>(const T& x) {
    if constexpr (std::same_as<T, Adaptive>) {
      return first && !x.value.is_none() ? beside(first, x.value) : Expr(load<Optional>(x.value));
    } else {
      return x;
    }
  };
  return f(adapted(arguments)...);
}

}  // namespace faltung::python
