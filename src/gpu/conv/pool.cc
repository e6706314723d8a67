// Max and sum pooling, and the gradient of max pooling, which each input element collects.
#include "functions/pool.h"

#include "gpu/conv/conv.h"
#include "gpu/kernels/reduce.h"

namespace faltung::gpu {

void lower_pool(CommandList& list, const Node& node) {
  const Pool& op = *as<Pool>(node);
  const SpacedGeometry geometry{ConvGeometry::of(op, node.inputs[0].shape(), node.type.shape)};
  list.reach = std::max(list.reach, geometry.reach());
  Source k(list, op.name());
  Combiner::of(op.is_max ? Scalar::maximum : Scalar::add, node.type.dtype).define(k);
  declare(k, geometry);
  k.reads("x", Ref::operand(0), "A");
  k.writes("y", Ref::result(), "A");
  k.per_row("LOCATE(row)");
  k.add(R"(A total = NEUTRAL;
FOR_TAPS if (INSIDE) total = COMBINE(total, x[IN(column)]);
y[OUT(column)] = total;)");
  const bool in_runs = geometry.in.channels_adjacent() && geometry.out.channels_adjacent();
  k.for_each(geometry.out.channels, geometry.out.pixels(),
             in_runs ? Dispatch::Tiling::wide : Dispatch::Tiling::square);
}

void lower_max_pool_grad(CommandList& list, const Node& node) {
  const SpacedGeometry geometry{ConvGeometry::of(as<MaxPoolGrad>(node)->pool,
                                                 node.inputs[0].shape(), node.inputs[1].shape())};
  list.reach = std::max({list.reach, geometry.reach(), geometry.backward().reach()});
  const bool is_huge = geometry.in.image_pixels() > std::numeric_limits<std::int32_t>::max();
  const DType pixel_type = is_huge ? DType::int64 : DType::int32;
  const Ref winners = list.scratch(count(node.inputs[1]), pixel_type);

  // For each window, the pixel of its image where it first has its maximum, or a NaN.
  Source find(list, "max_pool_winners");
  find.type("T", node.type.dtype);
  declare(find, geometry);
  find.reads("x", Ref::operand(0));
  find.reads("y", Ref::operand(1));
  find.writes("winners", winners, c_type(pixel_type));
  find.per_row("LOCATE(row)");
  find.add(R"(const T top = y[OUT(column)];
Index winner = -1;
FOR_TAPS if (INSIDE) {
  const T value = x[IN(column)];
  if (winner < 0 && (value == top || value != value)) winner = SOURCE;
}
winners[OUT(column)] = winner;)");
  find.for_each(geometry.out.channels, geometry.out.pixels());

  Source collect(list, "max_pool_grad");
  collect.type("T", node.type.dtype);
  declare(collect, geometry.backward());
  collect.reads("winners", winners, c_type(pixel_type));
  collect.reads("dy", Ref::operand(2));
  collect.writes("dx", Ref::result());
  collect.per_row("LOCATE(row)");
  collect.add(R"(T total = 0;
FOR_SOURCES {
  const T share = dy[IN(column)];
  if (winners[IN(column)] == (oz * out_h + oy) * out_w + ox) total += share;
}
dx[OUT(column)] = total;)");
  collect.for_each(geometry.in.channels, geometry.in.pixels());
}

}  // namespace faltung::gpu
