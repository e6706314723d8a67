// The nodes that passes make for devices. Each is a composite, so the reference can check it.
#pragma once

#include <cmath>
#include <optional>

#include "ops/leaves.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace faltung {

/// A value computed from constants and parameters alone: once, and again after an assignment.
struct Derived {
  Expr source;
  Int id = next_leaf_id();

  static std::string name() { return "derived"; }
  Type infer(Operands /*in*/) const { return type_of(source); }
  static constexpr auto along = no_map;
  Expr expand(Operands /*in*/) const { return source; }
};

/// A short scalar program that runs at every position of `shape`. Register i starts as operand i,
/// read through loads[i]; each instruction defines the next register, and the last is the result.
struct Region {
  struct Instruction {
    enum class Kind : std::uint8_t { map, where, cast };
    Kind kind;
    Scalar op;    ///< of a map
    DType dtype;  ///< of the result
    std::vector<int> arguments;
  };
  Extents shape;
  std::vector<Strided> loads;
  std::vector<Instruction> code;
  /// "elementwise", or for a region without code, the movement that it is.
  std::string label;
  /// Above 0 if it computes a value again for one reader, so that the value need not be kept. Each
  /// such region has its own number, or they would be merged.
  int repeat = 0;

  /// A region that only copies x, through a view.
  static Expr copy(const Expr& x, Strided view, std::string label);

  std::string name() const { return label; }
  /// The operations' names, in order.
  std::string attributes() const;
  Type infer(Operands in) const;
  static constexpr auto along = no_map;
  int last_register() const { return static_cast<int>(loads.size() + code.size()) - 1; }
  /// The value of each register.
  Exprs registers(Operands in) const;
  Expr expand(Operands in) const { return registers(in).back(); }
  double flops(const Node& node) const;
};

/// A reduction of a region's result, which is then never stored.
struct ReducedRegion {
  Reduce reduce;
  Region region;

  std::string name() const { return reduce.name(); }
  std::string attributes() const {
    return text("{}; {}", region.attributes(), reduce.attributes());
  }
  Type infer(Operands in) const {
    return type_of(make(reduce, {make(region, {in.begin(), in.end()})}));
  }
  static constexpr auto along = no_map;
  Expr expand(Operands in) const { return make(reduce, {region.expand(in)}); }
  double flops(const Node& node) const {
    return region.flops(node) + static_cast<double>(product(region.shape));
  }
};

/// Some registers of a region, which have one type, and which may each be reduced. Several results
/// are stacked along a new first axis.
struct JointRegion {
  Region region;
  std::vector<int> results;
  std::optional<Reduce> reduce;

  /// A region with code, or a reduction, in this form. Nothing for any other node.
  static std::optional<JointRegion> of(const Node& node);

  std::string name() const { return reduce ? reduce->name() : region.name(); }
  std::string attributes() const;
  Type infer(Operands in) const;
  static constexpr auto along = no_map;
  Expr expand(Operands in) const;
  double flops(const Node& node) const;
};

/// The region of any of the three kinds of node above, or null.
const Region* region_of(const Node& node);

/// (a, b, [bias], [residual], program's operands...): a convolution or a matrix product with what
/// happens at its store, program(clamp(product + residual + bias)). The bias has an entry per
/// channel, or per column.
struct WithEpilogue {
  OpPtr product;
  bool has_bias = false;
  bool has_residual = false;
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  /// Its first load is the clamped value, in order, and its result has the same type.
  std::optional<Region> program{};

  std::size_t residual_operand() const { return has_bias ? 3 : 2; }
  std::size_t first_program_operand() const { return residual_operand() + (has_residual ? 1 : 0); }
  bool clamps() const { return low != -HUGE_VAL || high != HUGE_VAL; }
  /// The axis of the result along which the bias runs.
  int channel_axis(int ndim) const;
  /// What is fused, as in "bias, relu".
  std::string summary() const;

  std::string name() const { return product->name(); }
  std::string attributes() const { return text("{}; {}", product->attributes(), summary()); }
  Type infer(Operands in) const { return product->infer(in.first(2)); }
  static constexpr auto along = no_map;
  Expr expand(Operands in) const;
  double flops(const Node& node) const { return product->flops(node); }
};

/// A matrix product or an attention that reads its operands through strides.
struct OnViews {
  OpPtr op;
  /// For each operand, how it is read, and the shape that the operation takes it for.
  std::vector<Strided> views;
  std::vector<Extents> shapes;
  /// The result is stored with its axes in this order.
  Axes order;

  /// Of any such node, with or without an epilogue or views.
  static OnViews of(const Node& node);
  /// The operation on its operands as it sees them.
  Expr plain(Operands in) const;
  /// Where the elements of `plain` lie in a stored result of this shape.
  Strided result(const Extents& stored) const;

  std::string name() const { return op->name(); }
  std::string attributes() const { return op->attributes(); }
  Type infer(Operands in) const { return type_of(expand(in)); }
  static constexpr auto along = no_map;
  Expr expand(Operands in) const { return plain(in).transpose(order); }
  double flops(const Node& node) const { return op->flops(plain(node.inputs).node()); }
};

/// If the node is a Moments, or sums over one run of axes, its sizes around them.
std::optional<AroundAxis> summed_run(const Node& node);

/// (the layer's operands, the prologue's, the reduction's): a convolution or a pool that does its
/// neighbours' work on each tile, while that is in the cache. The prologue computes its first
/// operand. The reduction, such as a batch norm's statistics, reads its result, and is appended to
/// that result in one flat array.
struct FusedLayer {
  OpPtr layer;
  std::size_t layer_operands;
  std::optional<Region> prologue{};
  OpPtr reduction{};
  /// Which operand of the reduction is the layer's result. That one is not listed.
  std::size_t reduced_operand = 0;

  /// Null where there is no such part.
  struct Parts {
    Expr prologue, layer, reduction;
  };
  Parts parts(Operands in) const;
  std::size_t first_reduction_operand() const {
    return layer_operands + (prologue ? prologue->loads.size() : 0);
  }

  std::string name() const { return layer->name(); }
  std::string attributes() const;
  Type infer(Operands in) const { return type_of(expand(in)); }
  static constexpr auto along = no_map;
  Expr expand(Operands in) const;
  double flops(const Node& node) const { return layer->flops(parts(node.inputs).layer.node()); }
};

/// The node's operation without an epilogue or views.
const Op& bare_op(const Node& node);

/// The node's operation with its epilogue, which is empty if nothing was fused.
inline WithEpilogue epilogue_of(const Node& node) {
  const auto* fused = as<WithEpilogue>(node);
  return fused != nullptr ? *fused : WithEpilogue{node.op};
}

}  // namespace faltung
