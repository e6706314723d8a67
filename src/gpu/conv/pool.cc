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
  const Slide slide =
      slide_of(as<MaxPoolGrad>(node)->pool, node.inputs[0], node.inputs[1].shape()).backward();
  recipe.reach = std::max(recipe.reach, slide.reach());
  Source k(recipe, "max_pool_grad");
  k.type("T", node.type.dtype);
  declare(k, slide);
  k.define("FUNCTION bool wins(T a, T top) { return a == top || a != a; }");
  k.reads("x", Ref::operand(0));
  k.reads("y", Ref::operand(1));
  k.reads("dy", Ref::operand(2));
  k.writes("dx", Ref::result());
  k.per_row("LOCATE(row)");
  // The taps run backward, so those after this element's own come before it in the window.
  k.add(R"(const T own = x[OUT(column)];
T total = 0;
FOR_SOURCES {
  const T top = y[IN(column)];
  bool is_first = wins(own, top);
  for (Index az = tz; is_first && az < kernel_d; ++az)
    for (Index ay = az == tz ? ty : 0; ay < kernel_h; ++ay)
      for (Index ax = az == tz && ay == ty ? tx + 1 : 0; ax < kernel_w; ++ax) {
        const Index qz = source(oz + (tz - az) * dilation_d, 1, out_d);
        const Index qy = source(oy + (ty - ay) * dilation_h, 1, out_h);
        const Index qx = source(ox + (tx - ax) * dilation_w, 1, out_w);
        if ((qz | qy | qx) < 0) continue;
        const Index pixel = (qz * out_h + qy) * out_w + qx;
        is_first &= !wins(x[image * out_image + pixel * out_pixel + column * out_channel], top);
      }
  if (is_first) total += dy[IN(column)];
}
dx[OUT(column)] = total;)");
  k.for_each(slide.out.channels, slide.out.all_pixels());
}

}  // namespace faltung::gpu
