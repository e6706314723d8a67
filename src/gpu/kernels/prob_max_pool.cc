// Probabilistic max pooling in one launch, with one item for each block.
#include "functions/prob_max_pool.h"

#include "gpu/kernels/kernels.h"
#include "gpu/kernels/scalars.h"

namespace faltung::gpu {

void lower_prob_max_pool(CommandList& list, const Node& node) {
  const BlockSoftmax& op = *as<BlockSoftmax>(node);
  const Extents z = extents(node.inputs[0]);
  const Int blocks = product(z) / (op.height * op.width);
  Source k(list, "prob_max_pool");
  k.type("T", node.type.dtype);
  k.define(text("#define MAXIMUM {}", scalar_function(k, Scalar::maximum, node.type.dtype)));
  k.define(R"(#define FOR_UNITS \
  for (Index i = 0; i < height; ++i) \
    for (Index j = 0, at = corner + i * columns * width; j < width; ++j, at += inner))");
  k.reads("z", Ref::operand(0));
  // An operand that is absent is never read.
  k.reads("top_down", Ref::operand(op.has_top_down ? 1 : 0));
  k.reads("draws", Ref::operand(node.inputs.size() - 1));
  k.writes("y", Ref::result());
  k.sizes({{"height", op.height},
           {"width", op.width},
           {"inner", z[3]},
           {"to_h", blocks},
           {"has_top_down", op.has_top_down ? 1 : 0},
           {"to_sample", op.samples ? blocks + product(z) : 0}});
  // p is the running sum of h. A sample is the unit at which that passes the draw.
  k.add(R"(const Index block = row * columns + column;
const Index corner = (row * height * columns + column - column % inner) * width + column % inner;
const T off = has_top_down ? -top_down[block] : 0;
T top = off, p = 0, on = 0;
FOR_UNITS top = MAXIMUM(top, z[at]);
T total = exp(off - top);
FOR_UNITS total += exp(z[at] - top);
FOR_UNITS {
  const T h = exp(z[at] - top) / total, was_on = on;
  y[to_h + at] = h;
  p += h;
  if (to_sample == 0) continue;
  on = draws[block] < p;
  y[to_sample + to_h + at] = on - was_on;
}
y[block] = p;
if (to_sample != 0) y[to_sample + block] = on;)");
  k.for_each(z[2] / op.width * z[3], z[0] * z[1] / op.height);
}

}  // namespace faltung::gpu
