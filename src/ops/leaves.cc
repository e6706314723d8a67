#include "ops/leaves.h"

#include "graph/device_memory.h"
#include "ops/movement.h"

namespace faltung {

Int next_leaf_id() {
  static std::atomic<Int> count = 0;
  return ++count;
}

void Constant::evaluate(const Node& /*node*/, Values /*in*/, Tensor& out) const {
  out = value.astype(out.dtype());
}

Type State::infer(Operands /*in*/) const {
  const Tensor value = variable->load();
  return {value.dtype(), to_shape(value.shape())};
}

void State::evaluate(const Node& /*node*/, Values /*in*/, Tensor& out) const {
  out = on_host(variable->load()).astype(out.dtype());
}

std::string Literal::attributes() const {
  return std::visit([](const auto& number) { return text("{}", number); }, value);
}

Tensor Literal::tensor() const {
  if (const Size* size = std::get_if<Size>(&value)) {
    return convert_argument(Tensor::from<Int>({size->value()}, {}),
                            dtype == DType::boolean ? DType::int64 : dtype)
        .astype(dtype);
  }
  return Tensor::from<double>({std::get<double>(value)}, {}).astype(dtype);
}

void Literal::evaluate(const Node& /*node*/, Values /*in*/, Tensor& out) const {
  out = tensor().astype(out.dtype());
}

void Iota::evaluate(const Node& /*node*/, Values /*in*/, Tensor& out) {
  const auto values = out.mutable_values<Int>();
  std::iota(values.begin(), values.end(), 0);
}

Tensor stored_value(const Node& node) {
  if (const auto* constant = as<Constant>(node)) return constant->value;
  if (const auto* literal = as<Literal>(node)) return literal->tensor();
  if (const auto* state = as<State>(node)) return on_host(state->variable->load());
  return {};
}

std::optional<double> uniform_value(const Expr& x) {
  // Deeper stacks than broadcasting builds are left for the rewrites to merge first.
  constexpr int kLayers = 4;
  const Expr* source = &x;
  for (int i = 0; i < kLayers && (as<Broadcast>(*source) || as<Reshape>(*source)); ++i) {
    source = &operand(*source);
  }
  const auto* literal = as<Literal>(*source);
  const Size* size = literal != nullptr ? std::get_if<Size>(&literal->value) : nullptr;
  if (as<State>(*source) || (size != nullptr && !is_constant(*size))) return {};
  const Tensor value = stored_value(source->node());
  if (!value || value.size() != 1) return {};
  return value.astype(DType::float64).values<double>()[0];
}

Expr input(std::string name, Shape shape, DType dtype) {
  const NameScope scope(std::move(name));
  return make(Input{{dtype, std::move(shape)}});
}

Expr constant(const Tensor& value) { return make(Constant{on_host(value).copy()}); }

Parameter parameter(const Tensor& value, std::string name) {
  const NameScope scope(std::move(name));
  return Parameter(make(State{std::make_shared<Variable>(value.copy())}));
}

bool is_parameter(const Expr& x) { return x && as<State>(x) != nullptr; }

Parameter::Parameter(const Expr& x) : Expr(x) {
  if (!is_parameter(x)) fail("{} {} is not a parameter", x.node().op->name(), x);
}

Tensor Parameter::value() const {
  const auto held = std::make_shared<const Tensor>(stored_value(node()));
  return Tensor::view(held->data(), held->dtype(), held->shape(), held);
}

void Parameter::assign(const Tensor& value) const {
  in_context(text("parameter \"{}\"", name()), [&] {
    const Tensor converted = convert_argument(value, dtype());
    if (converted.shape() != extents(*this)) {
      fail<ShapeError>("cannot assign {} to {}", value, static_cast<const Expr&>(*this));
    }
    Variable::store({{&variable_of(*this), converted.copy()}});
  });
}

}  // namespace faltung
