// Integer helpers for walking arrays.
#pragma once

#include <faltung/expr.h>

#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "graph/element.h"

namespace faltung {

/// For a >= 0 and b > 0.
constexpr Int ceil_div(Int a, Int b) { return (a + b - 1) / b; }
constexpr Int round_up(Int a, Int multiple) { return ceil_div(a, multiple) * multiple; }
/// For b != 0.
constexpr Int floor_div(Int a, Int b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

inline Int product(std::span<const Int> extents) {
  return std::accumulate(extents.begin(), extents.end(), Int{1}, std::multiplies{});
}

/// The element strides of a compact row-major array.
inline Extents compact_strides(const Extents& extents) {
  Extents strides(extents.size(), 1);
  for (std::size_t i = extents.size(); i-- > 1;) strides[i - 1] = strides[i] * extents[i];
  return strides;
}

inline Int dot(const Extents& index, const Extents& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), Int{0});
}

/// Calls `f` with every index of an array, in row-major order.
template <class F>
void for_each_index(const Extents& extents, const F& f) {
  Extents index(extents.size(), 0);
  for (Int left = product(extents); left > 0; --left) {
    f(static_cast<const Extents&>(index));
    for (std::size_t i = index.size(); i-- > 0 && ++index[i] == extents[i];) index[i] = 0;
  }
}

/// An array seen as (outer, length, inner) around one axis.
struct AroundAxis {
  Int outer, length, inner;
};
inline AroundAxis around_axis(const Extents& extents, int axis) {
  const std::span<const Int> all(extents);
  return {product(all.first(axis)), extents[axis], product(all.subspan(axis + 1))};
}

/// first, first + 1, ..., end - 1.
inline Axes axis_range(int first, int end) {
  Axes axes(end > first ? end - first : 0);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// result[i] = values[order[i]].
template <class T>
std::vector<T> permuted(const std::vector<T>& values, const Axes& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(values[axis]);
  return result;
}

/// The order that undoes `order`.
inline Axes inverse(const Axes& order) {
  Axes result(order.size());
  for (int i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
  return result;
}

/// The transposition from (N, C, spatial...) to (N, spatial..., C).
inline Axes channels_last_order(int ndim) {
  Axes order = axis_range(1, ndim + 1);
  order.front() = 0;
  order.back() = 1;
  return order;
}

template <class Items, class T>
bool contains(const Items& items, const T& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

}  // namespace faltung
