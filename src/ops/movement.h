// Operations that move elements and compute nothing.
#pragma once

#include "graph/node.h"

namespace faltung {

struct Reshape {
  Shape shape;

  static std::string name() { return "reshape"; }
  std::string attributes() const { return to_string(shape); }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int axis) const;
  static constexpr auto rounding = exact;
  static Exprs gradient(const Expr& y, const Expr& g);
  static void evaluate(const Node& node, Values in, Tensor& out);
};

/// One result of a kernel that computes several: a run of its flat output. It costs no copy.
struct Part {
  Size first;
  Shape shape;

  static std::string name() { return "part"; }
  std::string attributes() const { return text("{} from {}", shape, first); }
  Type infer(Operands in) const { return {in[0].dtype(), shape}; }
  static constexpr auto along = no_map;
  static constexpr auto rounding = exact;
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// Axis i of the result is axis order[i] of the operand.
struct Transpose {
  Axes order;

  static std::string name() { return "transpose"; }
  std::string attributes() const { return join(order); }
  Type infer(Operands in) const { return {in[0].dtype(), permuted(in[0].shape(), order)}; }
  AxisMap along(Operands /*in*/, int axis) const { return Axes{order[axis]}; }
  static constexpr auto rounding = exact;
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// Repeats along `axes`, where the operand has size 1. They are fixed when the graph is built, so
/// an unknown size that turns out to be 1 does not join them.
struct Broadcast {
  Axes axes;
  Shape sizes;

  static std::string name() { return "broadcast"; }
  std::string attributes() const { return text("axes {} to {}", join(axes), sizes); }
  Type infer(Operands in) const;
  AxisMap along(Operands /*in*/, int axis) const {
    return Axes{contains(axes, axis) ? kWhole : axis};
  }
  static constexpr auto rounding = exact;
  Broadcast reordered(const Axes& order) const;
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// Position i of the result is position start + i * step of the operand, on every axis.
struct Slice {
  Shape start;
  Extents step;
  Shape shape;

  static std::string name() { return "slice"; }
  std::string attributes() const { return text("{} from {} by {}", shape, start, step); }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int axis) const;
  static constexpr auto rounding = exact;
  Slice reordered(const Axes& order) const {
    return {permuted(start, order), permuted(step, order), permuted(shape, order)};
  }
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// (x, fill): the reverse of a slice. Position i of x goes to start + i * step of a result that is
/// the scalar `fill` elsewhere.
struct Pad {
  Shape start;
  Extents step;
  Shape shape;

  static std::string name() { return "pad"; }
  std::string attributes() const { return text("into {} at {} by {}", shape, start, step); }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int axis) const { return Slice{start, step, shape}.along(in, axis); }
  static constexpr auto rounding = exact;
  Pad reordered(const Axes& order) const {
    return {permuted(start, order), permuted(step, order), permuted(shape, order)};
  }
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

struct Concat {
  int axis;

  static std::string name() { return "concat"; }
  std::string attributes() const { return text("axis {}", axis); }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int i) const { return i != axis ? same_axis(in, i) : AxisMap(); }
  static constexpr auto rounding = exact;
  Concat reordered(const Axes& order) const { return {moved(axis, order)}; }
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// What any run of transposes, broadcasts and slices comes to once sizes are known: index i of the
/// result is element offset + dot(i, strides) of the operand.
struct Strided {
  Int offset;
  Extents strides;
  Extents shape;

  static Strided compact(const Extents& shape) { return {0, compact_strides(shape), shape}; }
  /// Whether these strides are as good as its own: they differ only on axes of size 1.
  bool has_strides(const Extents& others) const;
  /// Whether it reads all of an array of so many elements, in order.
  bool is_all_of(Int elements) const {
    return offset == 0 && product(shape) == elements && has_strides(compact_strides(shape));
  }
  /// With the last two axes swapped, if `transposed`.
  Strided matrices(bool transposed) const;

  static std::string name() { return "strided"; }
  std::string attributes() const { return text("{} from {} by {}", shape, offset, strides); }
  Type infer(Operands in) const { return {in[0].dtype(), to_shape(shape)}; }
  static constexpr auto along = no_map;
  static constexpr auto rounding = exact;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// `size` positions of one axis, from `start` on.
Expr slice_axis(const Expr& x, int axis, const Size& start, const Size& size, Int step = 1);
/// x at position `start` of an axis of `size`, with zeros around it.
Expr pad_axis(const Expr& x, int axis, const Size& start, const Size& size);
/// A reference value with its axes in another order.
Tensor transposed(const Tensor& value, const Axes& order);

}  // namespace faltung
