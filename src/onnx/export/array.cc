// Rules for moving, picking and reducing elements.
#include <faltung/array.h>

#include <algorithm>
#include <cstdint>

#include "onnx/export/exporter.h"
#include "ops/gather.h"
#include "ops/leaves.h"
#include "ops/movement.h"
#include "ops/ranking.h"
#include "ops/reduce.h"

namespace faltung::onnx {
namespace {

std::string export_reshape(Exporter& out, const Expr& x, Shape shape) {
  // One unknown size needs no arithmetic.
  if (std::ranges::count(shape, false, &Size::known) == 1 && !contains(shape, Size(0))) {
    *std::ranges::find(shape, false, &Size::known) = -1;
    return out.emit("Reshape", {out.value(x), out.sizes(shape)});
  }
  return out.emit("Reshape", {out.value(x), out.sizes(shape)}, {{"allowzero", Int{1}}});
}

/// A negative step becomes a positive one and a reversal, as ONNX reads -1 as the last position.
std::string export_slice(Exporter& out, const Slice& op, const Expr& x) {
  Shape starts;
  Shape ends;
  Shape axes;
  Shape steps;
  Shape reversed;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const Int step = std::abs(op.step[axis]);
    Size start = op.start[axis];
    if (op.step[axis] < 0) {
      start = maximum(start - (op.shape[axis] - 1) * step, 0);
      reversed.emplace_back(axis);
    }
    if (start == 0 && step == 1 && op.shape[axis] == x.shape(axis)) continue;
    starts.push_back(start);
    ends.push_back(start + op.shape[axis] * step);
    axes.emplace_back(axis);
    steps.emplace_back(step);
  }
  std::string y = out.value(x);
  if (!axes.empty()) {
    y = out.emit("Slice",
                 {y, out.sizes(starts), out.sizes(ends), out.sizes(axes), out.sizes(steps)});
  }
  if (reversed.empty()) return y;
  const std::string last = out.sizes(to_shape(Extents(reversed.size(), -1)));
  const std::string far = out.sizes(to_shape(Extents(reversed.size(), INT64_MIN)));
  return out.emit("Slice", {y, last, far, out.sizes(reversed), last});
}

std::string export_pad(Exporter& out, const Pad& op, const Exprs& in) {
  if (std::ranges::count(op.step, 1) != std::ssize(op.step)) return {};
  Shape pads = op.start;
  for (int axis = 0; axis < in[0].ndim(); ++axis) {
    pads.push_back(op.shape[axis] - op.start[axis] - in[0].shape(axis));
  }
  if (op.shape == in[0].shape()) return out.value(in[0]);
  return out.emit("Pad", {out.value(in[0]), out.sizes(pads), out.value(in[1])});
}

std::string export_gather(Exporter& out, const Gather& op, const Expr& y) {
  const bool by_line = std::ssize(op.shared) == y.ndim() - 1;
  const Expr indices =
      by_line ? operand(y, 1).reshape({y.shape(op.axis)}) : broadcast_to(operand(y, 1), y.shape());
  return out.emit(by_line ? "Gather" : "GatherElements",
                  {out.value(operand(y)), out.value(indices)}, {{"axis", Int{op.axis}}});
}

std::string export_scatter(Exporter& out, const Scatter& op, const Expr& y) {
  static const std::map<Scalar, std::string> kReductions = {{Scalar::add, "add"},
                                                            {Scalar::multiply, "mul"},
                                                            {Scalar::minimum, "min"},
                                                            {Scalar::maximum, "max"}};
  const Expr& values = operand(y);
  return out.emit("ScatterElements",
                  {out.value(filled_with_neutral(y, op.op)),
                   out.value(broadcast_to(operand(y, 1), values.shape())), out.value(values)},
                  {{"axis", Int{op.gather.axis}}, {"reduction", kReductions.at(op.op)}});
}

std::string export_top_k(Exporter& out, const ArgTopK& op, const Expr& x) {
  const Expr keys = item_size(x.dtype()) == 1 ? x.astype(DType::int32) : x;
  return out.emit("TopK", {out.value(keys), out.sizes({op.k})},
                  {{"axis", Int{op.axis}}, {"largest", Int{op.largest ? 1 : 0}}}, 2);
}

std::string export_reduce(Exporter& out, const Reduce& op, const Expr& y) {
  if (item_size(y.dtype()) == 1) {
    return out.value(with_inputs(y, {operand(y).astype(DType::int32)}).astype(y.dtype()));
  }
  static const std::map<Scalar, std::string> kOperators = {{Scalar::add, "ReduceSum"},
                                                           {Scalar::multiply, "ReduceProd"},
                                                           {Scalar::minimum, "ReduceMin"},
                                                           {Scalar::maximum, "ReduceMax"}};
  return out.emit(kOperators.at(op.op),
                  {out.value(operand(y)), out.sizes({op.axes.begin(), op.axes.end()})});
}

}  // namespace

std::string export_array(Exporter& out, const Expr& y) {
  const Exprs& in = y.node().inputs;
  const auto scalar = [&](const Size& size) { return out.value(full({}, size, DType::int64)); };
  if (as<Reshape>(y)) return export_reshape(out, in[0], y.shape());
  if (const auto* op = as<Slice>(y)) return export_slice(out, *op, in[0]);
  if (const auto* op = as<Pad>(y)) return export_pad(out, *op, in);
  if (const auto* op = as<Gather>(y)) return export_gather(out, *op, y);
  if (const auto* op = as<Scatter>(y)) return export_scatter(out, *op, y);
  if (const auto* op = as<ArgTopK>(y)) return export_top_k(out, *op, in[0]);
  if (const auto* op = as<Reduce>(y)) return export_reduce(out, *op, y);
  if (const auto* op = as<Iota>(y))
    return out.emit("Range", {scalar(0), scalar(op->size), scalar(1)});
  if (const auto* op = as<Part>(y)) {
    return out.value(slice_axis(in[0], 0, op->first, element_count(op->shape)).reshape(op->shape));
  }
  if (const auto* op = as<Transpose>(y)) {
    return out.emit("Transpose", {out.value(in[0])},
                    {{"perm", Extents(op->order.begin(), op->order.end())}});
  }
  if (const auto* op = as<Broadcast>(y)) {
    Shape shape(y.ndim(), 1);
    for (const int axis : op->axes) shape[axis] = y.shape(axis);
    return out.emit("Expand", {out.value(in[0]), out.sizes(shape)});
  }
  if (const auto* op = as<Concat>(y)) {
    std::vector<std::string> parts;
    for (const Expr& x : in) parts.push_back(out.value(x));
    return out.emit("Concat", parts, {{"axis", Int{op->axis}}});
  }
  if (const auto* op = as<ArgReduce>(y)) {
    const Expr x = item_size(in[0].dtype()) == 1 ? in[0].astype(DType::int32) : in[0];
    return out.emit(op->largest ? "ArgMax" : "ArgMin", {out.value(x)}, {{"axis", Int{op->axis}}});
  }
  if (const auto* op = as<Scan>(y); op != nullptr && uniform_value(in[0]) == 1) {
    return out.emit("CumSum", {out.value(in[1]), scalar(op->axis)},
                    {{"reverse", Int{op->reverse ? 1 : 0}}});
  }
  return {};
}

}  // namespace faltung::onnx
