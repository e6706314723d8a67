// Kinds of input and attribute that several families of operators have.
#pragma once

#include <algorithm>

#include "onnx/call.h"

namespace faltung::onnx {

/// Whether an optional input is there. Exporters also leave one out by giving an empty one.
bool is_given(Call& in, std::size_t i);
/// The integer in an input of one element, which decides a shape or an axis.
Size one_size(Call& in, std::size_t i);

/// The number in a value of one integer or bool. Errors call it `what`.
Int one_integer(Call& in, const Value& x, std::string_view what);
/// The number in an input of one element.
double one_real(Call& in, std::size_t i);

/// An input of one element, as a scalar.
Expr one_element(Call& in, std::size_t i);

/// Input `i`, which must have a float type.
Expr floats(Call& in, std::size_t i);

/// Input `i`, which must be int32 or int64, as int64.
Expr integers(Call& in, std::size_t i);

/// An integer attribute that must be given, and be at least 1.
Int positive(Call& in, const std::string& name);
/// An attribute with `count` entries, none below `least`, which is also their default.
Extents list(Call& in, const std::string& name, std::size_t count, Int least);
/// A string attribute as the enumerator at its place among `names`.
template <class Enum>
Enum enumerator(Call& in, const std::string& attribute, const std::vector<std::string>& names,
                Enum otherwise = {}) {
  if (!in.find<std::string>(attribute)) return otherwise;
  return static_cast<Enum>(std::ranges::find(names, in.choice(attribute, names)) - names.begin());
}

/// Indices for an axis of `size`, where ONNX does not let negative ones count from the end. Those
/// are moved out of range, so that they are refused at the call.
Expr from_zero(const Expr& indices, const Size& size);

template <class T = Int>
Expr vector_of(const std::vector<T>& values) {
  return constant(Tensor::from(values, {std::ssize(values)}));
}
/// Each axis's index for flat positions in an array of this shape.
std::vector<Expr> unravel(Expr flat, const Shape& shape);
/// 0, 1, 2 and so on along one of `ndim` axes.
Expr counting(const Size& count, int axis, int ndim);

/// Input `i`, which must have this many axes.
Expr with_axes(Call& in, std::size_t i, int ndim);
/// Refuses an x without the two leading axes of batch and channels.
void require_channels(const Expr& x);

}  // namespace faltung::onnx
