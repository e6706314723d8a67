#include "passes/fused.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/norm.h"
#include "ops/conv.h"
#include "ops/map.h"

namespace faltung {
namespace {

OpPtr operation(const Region::Instruction& instruction) {
  using enum Region::Instruction::Kind;
  if (instruction.kind == map) return make_op(Map{instruction.op});
  if (instruction.kind == where) return make_op(Where{});
  return make_op(Cast{instruction.dtype});
}

}  // namespace

Expr Region::copy(const Expr& x, Strided view, std::string label) {
  Extents shape = view.shape;
  return make(Region{std::move(shape), {std::move(view)}, {}, std::move(label)}, {x});
}

std::string Region::attributes() const {
  std::vector<std::string> names;
  names.reserve(code.size());
  for (const Instruction& instruction : code) names.push_back(operation(instruction)->name());
  return join(names, ", ");
}

Type Region::infer(Operands in) const {
  return {code.empty() ? in[0].dtype() : code.back().dtype, to_shape(shape)};
}

Exprs Region::registers(Operands in) const {
  Exprs registers;
  for (std::size_t i = 0; i < loads.size(); ++i) registers.push_back(make(loads[i], {in[i]}));
  for (const Instruction& instruction : code) {
    registers.push_back(
        make_node(operation(instruction), permuted(registers, instruction.arguments)));
  }
  return registers;
}

double Region::flops(const Node& /*node*/) const {
  return static_cast<double>(product(shape)) * static_cast<double>(code.size());
}

std::optional<JointRegion> JointRegion::of(const Node& node) {
  if (const auto* joint = as<JointRegion>(node)) return *joint;
  if (const auto* region = as<Region>(node); region != nullptr && !region->code.empty())
    return JointRegion{*region, {region->last_register()}, {}};
  if (const auto* reduced = as<ReducedRegion>(node))
    return JointRegion{reduced->region, {reduced->region.last_register()}, reduced->reduce};
  const auto* reduce = as<Reduce>(node);
  if (reduce == nullptr) return {};
  const Extents shape = extents(node.inputs[0]);
  return JointRegion{{shape, {Strided::compact(shape)}, {}, "elementwise"}, {0}, *reduce};
}

std::string JointRegion::attributes() const {
  const std::string code = (reduce ? "of " : "") + region.attributes();
  return results.size() > 1 ? text("{}; {} results", code, results.size()) : code;
}

Type JointRegion::infer(Operands in) const {
  const std::size_t first = results[0];
  Shape shape = to_shape(region.shape);
  for (const int axis : reduce ? reduce->axes : Axes{}) shape[axis] = 1;
  if (results.size() > 1) shape.insert(shape.begin(), std::ssize(results));
  return {first < in.size() ? in[first].dtype() : region.code[first - in.size()].dtype, shape};
}

Expr JointRegion::expand(Operands in) const {
  Exprs values = permuted(region.registers(in), results);
  for (Expr& value : values) value = reduce ? make(*reduce, {value}) : value;
  return values.size() > 1 ? stack(values) : values[0];
}

double JointRegion::flops(const Node& node) const {
  const Int terms = reduce ? product(region.shape) * std::ssize(results) : 0;
  return region.flops(node) + static_cast<double>(terms);
}

const Region* region_of(const Node& node) {
  if (const auto* joint = as<JointRegion>(node)) return &joint->region;
  const auto* reduced = as<ReducedRegion>(node);
  return reduced != nullptr ? &reduced->region : as<Region>(node);
}

int WithEpilogue::channel_axis(int ndim) const {
  const Conv* conv = as<Conv>(*product);
  return conv != nullptr && Conv(*conv).result_layout() == Channels::first ? 1 : ndim - 1;
}

std::string WithEpilogue::summary() const {
  std::vector<std::string> parts;
  if (has_bias) parts.emplace_back("bias");
  if (has_residual) parts.emplace_back("residual");
  if (clamps())
    parts.push_back(low == 0 && high == HUGE_VAL ? "relu" : text("clamp({}, {})", low, high));
  if (program) parts.push_back(program->attributes());
  return join(parts, ", ");
}

Expr WithEpilogue::expand(Operands in) const {
  Expr y = make_node(product, {in[0], in[1]});
  if (has_residual) y = y + in[residual_operand()];
  if (has_bias) {
    Shape line(y.ndim(), 1);
    line[channel_axis(y.ndim())] = in[2].shape(0);
    y = y + in[2].reshape(line);
  }
  if (clamps()) y = clip(y, low, high);
  if (!program) return y;
  Exprs operands = {y};
  std::ranges::copy(in.subspan(first_program_operand()), std::back_inserter(operands));
  return program->expand(operands).reshape(y.shape());
}

OnViews OnViews::of(const Node& node) {
  const auto* fused = as<WithEpilogue>(node);
  const OpPtr& op = fused != nullptr ? fused->product : node.op;
  if (const auto* viewed = as<OnViews>(*op)) return *viewed;
  OnViews result{op, {}, {}, axis_range(0, static_cast<int>(node.type.shape.size()))};
  for (const Expr& x : Operands(node.inputs).first(fused != nullptr ? 2 : node.inputs.size()))
    result.views.push_back(Strided::compact(result.shapes.emplace_back(extents(x))));
  return result;
}

Expr OnViews::plain(Operands in) const {
  Exprs operands;
  for (std::size_t i = 0; i < views.size(); ++i)
    operands.push_back(make(views[i], {in[i]}).reshape(to_shape(shapes[i])));
  return make_node(op, std::move(operands));
}

Strided OnViews::result(const Extents& stored) const {
  return {0, permuted(compact_strides(stored), inverse(order)), permuted(stored, inverse(order))};
}

std::optional<AroundAxis> summed_run(const Node& node) {
  if (const auto* moments = as<Moments>(node)) return moments->around(node.inputs[0]);
  const std::optional<JointRegion> joint = JointRegion::of(node);
  if (!joint || !joint->reduce || joint->reduce->op != Scalar::add) return {};
  const Axes& axes = joint->reduce->axes;
  const Extents& shape = joint->region.shape;
  if (axes.empty() || product(shape) == 0) return {};
  const Int outer = around_axis(shape, axes.front()).outer;
  const Int inner = around_axis(shape, axes.back()).inner;
  const Int length = product(permuted(shape, axes));
  if (outer * length * inner != product(shape)) return {};
  return AroundAxis{outer, length, inner};
}

FusedLayer::Parts FusedLayer::parts(Operands in) const {
  Parts result;
  Exprs own(in.begin(), in.begin() + static_cast<Int>(layer_operands));
  const auto rest = in.begin() + static_cast<Int>(first_reduction_operand());
  if (prologue) own[0] = result.prologue = make(*prologue, {in.begin() + std::ssize(own), rest});
  result.layer = make_node(layer, std::move(own));
  if (!reduction) return result;
  Exprs read(rest, in.end());
  read.insert(read.begin() + static_cast<Int>(reduced_operand), result.layer);
  result.reduction = make_node(reduction, std::move(read));
  return result;
}

std::string FusedLayer::attributes() const {
  return text("{}{}{}", prologue ? text("of {}; ", prologue->attributes()) : "",
              layer->attributes(), reduction ? text("; then {}", reduction->name()) : "");
}

Expr FusedLayer::expand(Operands in) const {
  const Parts all = parts(in);
  if (!reduction) return all.layer;
  return make(Concat{0}, {all.layer.reshape({-1}), all.reduction.reshape({-1})});
}

const Op& bare_op(const Node& node) {
  const auto* fused = as<WithEpilogue>(node);
  const Op& op = fused != nullptr ? *fused->product : *node.op;
  const auto* viewed = as<OnViews>(op);
  return viewed != nullptr ? *viewed->op : op;
}

}  // namespace faltung
