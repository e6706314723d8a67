// Running sums and products, with one item for each line.
#include "gpu/kernels/kernels.h"
#include "gpu/kernels/scalars.h"
#include "ops/reduce.h"

namespace faltung::gpu {
namespace {

// A long running sum would drift, so `lost` carries what the products and sums rounded away.
constexpr const char* kRealStep = R"(
  const T product = factor * total, sum = product + b[at], added = sum - product;
  lost = factor * lost + fma(factor, total, -product) + (product - (sum - added)) + (b[at] - added);
  if (!isfinite(lost)) lost = 0;
  total = sum;
  y[at] = total + lost;)";

}  // namespace

void lower_scan(CommandList& list, const Node& node) {
  const Scan& op = *as<Scan>(node);
  const DType dtype = node.type.dtype;
  const AroundAxis n = around_axis(extents(node), op.axis);
  Source k(list, "scan");
  k.type("T", dtype);
  k.reads("a", Ref::operand(0));
  k.reads("b", Ref::operand(1));
  k.writes("y", Ref::result());
  k.sizes({{"length", n.length},
           {"first", op.reverse ? (n.length - 1) * n.inner : 0},
           {"stride", op.reverse ? -n.inner : n.inner},
           {"link", op.reverse ? 0 : -n.inner}});
  k.add(R"(Index at = row * length * columns + first + column;
T total = b[at], lost = 0;
y[at] = total;
for (Index i = 1; i < length; ++i) {
  at += stride;
  const T factor = a[at + link];)");
  k.add(is_float(dtype) ? kRealStep
                        : text("y[at] = total = {}(b[at], {}(factor, total));",
                               scalar_function(k, Scalar::add, dtype),
                               scalar_function(k, Scalar::multiply, dtype)));
  k.add("}");
  k.for_each(n.inner, n.outer);
}

}  // namespace faltung::gpu
