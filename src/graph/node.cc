#include "graph/node.h"

#include <algorithm>

namespace faltung {
namespace {

thread_local std::string scope_name;

std::string describe_call(const Op& op, const Exprs& inputs) {
  const std::vector<std::string> names = op.operand_names();
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    parts.push_back(i < names.size() ? text("{}: {}", names[i], inputs[i]) : to_string(inputs[i]));
  }
  if (std::string attributes = op.attributes(); !attributes.empty()) {
    parts.push_back(std::move(attributes));
  }
  return parts.empty() ? "" : text(" ({})", join(parts, ", "));
}

void check_shape(const Shape& shape) {
  // Leaves room to count bytes, and to add two such counts, in 64 bits.
  constexpr Int kMostElements = Int{1} << 56;
  Size elements = 1;
  for (const Size& size : shape) {
    if (!size.known()) continue;
    if (provably_negative(size)) fail<ShapeError>("the shape {} has a negative size", shape);
    if (provably_less(floor_divide(kMostElements, elements), size)) {
      fail<ShapeError>("the shape {} is too large to address", shape);
    }
    elements = elements * maximum(size, 1);
  }
}

}  // namespace

void Key::add(const OpPtr& op) {
  add(op->kind());
  op->add_attributes(*this);
}

Key Op::key() const {
  Key key;
  key.add(kind_);
  add_attributes(key);
  return key;
}

std::size_t Op::hash() const {
  if (hash_ == 0) hash_ = std::hash<std::string>{}(key().bytes);
  return hash_;
}

AxisMap same_axis(Operands in, int axis) {
  const auto differs = [&](const Expr& x) { return x.shape(axis) != in[0].shape(axis); };
  return std::ranges::any_of(in, differs) ? AxisMap() : Axes(in.size(), axis);
}

AxisMap first_operand(Operands in, int axis) {
  Axes axes(in.size(), kWhole);
  axes[0] = axis;
  return axes;
}

Roundoff long_sums(const Node& node) {
  const auto results = static_cast<double>(element_count(node.type.shape).value());
  return {.terms = 1 + node.op->flops(node) / std::max(results, 1.0)};
}

Node::Node(OpPtr op, Exprs inputs, Type type, std::string name)
    : op(std::move(op)), inputs(std::move(inputs)), type(std::move(type)), name(std::move(name)) {}

// Freeing a deep graph must not recurse: nested destructors hand their operands to the outermost.
Node::~Node() {
  thread_local Exprs* orphans = nullptr;
  if (orphans != nullptr) {
    std::ranges::move(inputs, std::back_inserter(*orphans));
    return;
  }
  orphans = &inputs;
  while (!inputs.empty()) {
    const Expr last = std::move(inputs.back());
    inputs.pop_back();
  }
  orphans = nullptr;
}

Expr make_node(OpPtr op, Exprs inputs) {
  if (!std::ranges::all_of(inputs, &Expr::operator bool)) {
    fail("{}: an operand is an empty Expr", op->name());
  }
  try {
    Type type = op->infer(inputs);
    check_shape(type.shape);
    return Expr(
        std::make_shared<Node>(std::move(op), std::move(inputs), std::move(type), scope_name));
  } catch (Error& error) {
    error.add_context(op->name() + ": ", describe_call(*op, inputs) + in_node(scope_name));
    throw;
  }
}

Expr with_inputs(const Expr& x, Exprs inputs) {
  if (std::ranges::equal(inputs, x.node().inputs, &Expr::is)) return x;
  const auto same_type = [](const Expr& a, const Expr& b) {
    return a.dtype() == b.dtype() && a.shape() == b.shape();
  };
  if (std::ranges::equal(inputs, x.node().inputs, same_type)) {
    return Expr(std::make_shared<Node>(x.node().op, std::move(inputs), type_of(x), x.name()));
  }
  const NameScope scope(x.name());
  return make_node(x.node().op, std::move(inputs));
}

std::string in_node(const std::string& name) {
  return name.empty() ? "" : text(", in node \"{}\"", name);
}

bool provably_differ(const Size& a, const Size& b) { return a != b && (a - b).known(); }

const Size& better_known(const Size& a, const Size& b) { return b.known() && !a.known() ? b : a; }

int normalize_axis(int axis, int ndim) {
  if (axis < -ndim || axis >= ndim) {
    fail<ShapeError>("axis {} is out of range for {} axes", axis, ndim);
  }
  return axis < 0 ? axis + ndim : axis;
}

Axes normalize_axes(Axes axes, int ndim) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = normalize_axis(*axis, ndim);
    if (std::find(axes.begin(), axis, *axis) != axis) {
      fail<ShapeError>("axis {} is repeated", *axis);
    }
  }
  return axes;
}

NameScope::NameScope(std::string name) : outer_(std::exchange(scope_name, std::move(name))) {}
NameScope::~NameScope() { scope_name = std::move(outer_); }

const Node& Expr::refuse_empty() { fail("this Expr is empty"); }
const Shape& Expr::shape() const { return node().type.shape; }
const Size& Expr::shape(int axis) const { return shape()[normalize_axis(axis, ndim())]; }
int Expr::ndim() const { return static_cast<int>(shape().size()); }
DType Expr::dtype() const { return node().type.dtype; }
const std::string& Expr::name() const { return node().name; }

std::string to_string(const Expr& x) { return text("{}{}", x.dtype(), x.shape()); }

}  // namespace faltung
