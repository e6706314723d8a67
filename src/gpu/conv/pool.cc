// Max and sum pooling, and the gradient of max pooling, which each input element collects.
#include "functions/pool.h"

#include "gpu/conv/conv.h"
#include "gpu/kernels/reduce.h"

namespace faltung::gpu {
namespace {

Slide slide_of(const Pool& op, const Expr& x, const Shape& y) {
  return Slide::of(Grid::of(Activation::of(x.shape(), op.layouts.x), op.layouts.x),
                   Grid::of(Activation::of(y, op.layouts.y), op.layouts.y), to_shape(op.kernel),
                   op.window);
}

}  // namespace

void lower_pool(Recipe& recipe, const Node& node) {
  const Pool& op = *as<Pool>(node);
  const Slide slide = slide_of(op, node.inputs[0], node.type.shape);
  recipe.reach = std::max(recipe.reach, slide.reach());
  Source k(recipe, op.name());
  Combiner::of(op.is_max ? Scalar::maximum : Scalar::add, node.type.dtype).define(k);
  declare(k, slide);
  k.reads("x", Ref::operand(0), "A");
  k.writes("y", Ref::result(), "A");
  k.per_row("LOCATE(row)");
  k.add(R"(A total = NEUTRAL;
FOR_TAPS if (INSIDE) total = COMBINE(total, x[IN(column)]);
y[OUT(column)] = total;)");
  const bool in_runs = slide.in.channel_step == 1 && slide.out.channel_step == 1;
  k.for_each(slide.out.channels, slide.out.all_pixels(),
             in_runs ? Dispatch::Tiling::wide : Dispatch::Tiling::square);
}

void lower_max_pool_grad(Recipe& recipe, const Node& node) {
  const Slide slide = slide_of(as<MaxPoolGrad>(node)->pool, node.inputs[0], node.inputs[1].shape());
  recipe.reach = std::max({recipe.reach, slide.reach(), slide.backward().reach()});
  const bool is_huge = slide.in.pixels() > std::numeric_limits<std::int32_t>::max();
  const DType pixel_type = is_huge ? DType::int64 : DType::int32;
  const Ref winners = recipe.scratch(count(node.inputs[1]), pixel_type);

  // For each window, the pixel of its image where it first has its maximum, or a NaN.
  Source find(recipe, "max_pool_winners");
  find.type("T", node.type.dtype);
  declare(find, slide);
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
  find.for_each(slide.out.channels, slide.out.all_pixels());

  Source collect(recipe, "max_pool_grad");
  collect.type("T", node.type.dtype);
  declare(collect, slide.backward());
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
  collect.for_each(slide.in.channels, slide.in.all_pixels());
}

}  // namespace faltung::gpu
