// Branches and optionals. Neither enters the graph: the importer decides them.
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

Outputs branch(Call& in) {
  const auto yes = in.get<Subgraph>("then_branch");
  const auto no = in.get<Subgraph>("else_branch");
  return in.run(one_integer(in, in.value(0), "the condition") != 0 ? *yes : *no, {});
}

Value make_optional(Call& in) {
  in.accept("type");
  return in.has(0) ? in.any(0) : Value::nothing();
}

HostArray has_element(Call& in) {
  return {DType::boolean, {}, {in.has(0) && !in.any(0).is_nothing() ? 1 : 0}};
}

Value get_element(Call& in) {
  if (in.any(0).is_nothing()) fail<ShapeError>("the optional is empty");
  return in.any(0);
}

}  // namespace

Operators control_operators() {
  return {
      {"If", 1, "s", branch},
      {"Optional", 15, "o", make_optional},
      {"OptionalGetElement", 15, "o", get_element},
      {"OptionalHasElement", 15, "-", has_element},
  };
}

}  // namespace faltung::onnx
