// Concatenation, padding and ranges. All other movement is a region without code.
#include "gpu/kernels/formula.h"
#include "gpu/kernels/kernels.h"

namespace faltung::gpu {

void lower_concat(CommandList& list, const Node& node, const std::vector<bool>& in_place) {
  const int axis = as<Concat>(node)->axis;
  const DType dtype = node.type.dtype;
  const Extents strides = compact_strides(extents(node));
  Ref to = Ref::result();
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Extents part = extents(node.inputs[i]);
    if (!in_place[i]) store(list, Formula::compact(Ref::operand(i), dtype, part), to, strides);
    to = to.at(part[axis] * strides[axis], dtype);
  }
}

void lower_pad(CommandList& list, const Node& node) {
  const Pad& op = *as<Pad>(node);
  const DType dtype = node.type.dtype;
  const Extents shape = extents(node);
  store(list, {shape, {{Ref::operand(1), dtype, Extents(shape.size())}}}, Ref::result());
  Extents strides = compact_strides(shape);
  const Ref start = Ref::result().at(dot(to_extents(op.start), strides), dtype);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= op.step[axis];
  store(list, Formula::compact(Ref::operand(0), dtype, extents(node.inputs[0])), start, strides);
}

void lower_iota(CommandList& list, const Node& node) {
  Source k(list, "arange");
  k.writes("y", Ref::result(), "i64");
  k.add("y[column] = column;");
  k.for_each(extents(node)[0], 1);
}

}  // namespace faltung::gpu
