// The heads of attention operators.
#pragma once

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "graph/node.h"

namespace faltung::onnx {

/// From (batch, length, heads * depth) to (batch, heads, length, depth).
inline Expr split_heads(const Expr& x, Int heads) {
  if (x.ndim() != 3 || provably_differ(floor_divide(x.shape(2), heads) * heads, x.shape(2)))
    fail<ShapeError>("{} is not (batch, length, {} heads * depth)", x, heads);
  return swapaxes(x.reshape({x.shape(0), x.shape(1), heads, floor_divide(x.shape(2), heads)}), 1,
                  2);
}

inline Expr join_heads(const Expr& x) {
  return swapaxes(x, 1, 2).reshape({x.shape(0), x.shape(2), x.shape(1) * x.shape(3)});
}

/// Repeats each head of x for a run of neighbours, to make so many.
inline Expr repeat_heads(const Expr& x, const Size& heads) {
  if (x.shape(1) == heads) return x;
  const Size times = x.shape(1) == 0 ? 0 : floor_divide(heads, x.shape(1));
  if (provably_differ(times * x.shape(1), heads))
    fail<ShapeError>("{} heads cannot share the {} of {}", heads, x.shape(1), x);
  return take(x, floor_divide(arange(heads), times), 1);
}

}  // namespace faltung::onnx
