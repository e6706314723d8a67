// Gathers and scatters. One item scatters a whole line in order, so no atomic adds a float.
#include "ops/gather.h"

#include "gpu/kernels/formula.h"
#include "gpu/kernels/kernels.h"
#include "gpu/kernels/scalars.h"

namespace faltung::gpu {
namespace {

// The position that an index names, or -1 after it has been reported.
constexpr const char* kResolve = R"(
FUNCTION Index resolve(i64 index, i64 size, i64 is_class_id, GLOBAL Fault* fault, i32 step) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  if (CLAIM(&fault->raised)) {
    fault->step = step;
    fault->index = index;
    fault->size = size;
    fault->is_class_id = is_class_id;
  }
  return -1;
}
#define POSITION(at) resolve(indices[at], size, is_class_id, fault, step))";

/// Declares the operands, and returns the walk over the picked elements in three arrays: the picked
/// one, the indices, and the whole one, where the axis has the stride `along` instead.
Walk declare(Source& k, const Node& node, const Gather& op, const Extents& picked,
             const Extents& whole) {
  Extents index_strides = compact_strides(extents(node.inputs[1]));
  for (const int axis : op.shared) index_strides[axis] = 0;
  Extents strides = compact_strides(whole);
  k.type("T", node.type.dtype);
  k.may_fault();
  k.define(kResolve);
  k.reads("x", Ref::operand(0));
  k.reads("indices", Ref::operand(1), "i64");
  k.writes("y", Ref::result());
  k.sizes({{"size", whole[op.axis]},
           {"along", std::exchange(strides[op.axis], 0)},
           {"is_class_id", op.class_ids ? 1 : 0}});
  return {picked, {compact_strides(picked), index_strides, strides}};
}

}  // namespace

void lower_gather(CommandList& list, const Node& node) {
  Source k(list, "gather");
  const Walk walk = declare(k, node, *as<Gather>(node), extents(node), extents(node.inputs[0]));
  for_each_position(k, walk, [&](const Offsets& at) {
    k.add(text("const Index position = POSITION({});", at[1]));
    k.add(text("y[{}] = position < 0 ? 0 : x[{} + position * along];", at[0], at[2]));
  });
}

void lower_scatter(CommandList& list, const Node& node) {
  const Scatter& op = *as<Scatter>(node);
  const DType dtype = node.type.dtype;
  const Tensor start = is_float(dtype) ? Tensor::from<double>({neutral<double>(op.op)}, {})
                                       : Tensor::from<Int>({neutral<Int>(op.op)}, {});
  store(list, Formula::filled(start.astype(dtype), extents(node)), Ref::result());

  Source k(list, "scatter");
  Walk lines = declare(k, node, op.gather, extents(node.inputs[0]), extents(node));
  const int axis = op.gather.axis;
  k.sizes({{"length", std::exchange(lines.shape[axis], 1)},
           {"x_step", lines.strides[0][axis]},
           {"index_step", lines.strides[1][axis]}});
  for_each_position(k, lines, [&](const Offsets& at) {
    k.add(text(R"(for (Index i = 0; i < length; ++i) {{
  const Index position = POSITION({1} + i * index_step), to = {2} + position * along;
  if (position >= 0) y[to] = {3}(y[to], x[{0} + i * x_step]);
}})",
               at[0], at[1], at[2], scalar_function(k, op.op, dtype)));
  });
}

}  // namespace faltung::gpu
