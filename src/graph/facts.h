// What every operation states about itself, and the statements that many of them share.
#pragma once

#include <faltung/expr.h>

#include <algorithm>
#include <optional>
#include <span>

#include "graph/indexing.h"

namespace faltung {

using Operands = std::span<const Expr>;

/// For one axis of a result, the axis of each operand that runs along it. Cutting the operands into
/// equal blocks along these axes, and applying the operation to each block, gives the blocks of the
/// result. There is no map if the operation mixes the positions of the axis or tells them apart.
using AxisMap = std::optional<Axes>;
/// In an AxisMap: every block reads this operand whole.
inline constexpr int kWhole = -1;

/// Every operand has this axis too, at one size.
AxisMap same_axis(Operands in, int axis);
/// The first operand has this axis, and the others are read whole.
AxisMap first_operand(Operands in, int axis);
inline AxisMap no_map(Operands /*in*/, int /*axis*/) { return {}; }

/// Where an axis lies once all axes are in this order.
inline int moved(int axis, const Axes& order) { return inverse(order)[axis]; }
/// The same for several, in ascending order.
inline Axes moved(const Axes& axes, const Axes& order) {
  Axes result = permuted(inverse(order), axes);
  std::ranges::sort(result);
  return result;
}

/// How far a device's float results may be from exact ones. `verify` takes its tolerances from it.
struct Roundoff {
  /// Of an elementwise operation: the units in the last place.
  int ulps = 0;
  /// Of a sum or a product: the number of terms in each result.
  double terms = 0;

  bool rounds() const { return ulps != 0 || terms != 0; }
};

/// The operation only moves or selects values.
inline Roundoff exact(const Node& /*node*/) { return {}; }
/// Each result is a sum, and the sums share the operation's flops equally.
Roundoff long_sums(const Node& node);

}  // namespace faltung
