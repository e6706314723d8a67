#include "selftest/cases.h"

#include "runtime/function_impl.h"

namespace faltung {

Tensor Leaves::draw(const Extents& shape, DType dtype) {
  Tensor values = Tensor::empty(DType::float64, shape);
  const int most = dtype == DType::boolean ? 1 : 100;
  std::normal_distribution<double> normal;
  std::uniform_int_distribution<int> whole(-most, most);
  for (double& value : values.mutable_values<double>())
    value = is_float(dtype) ? normal(rng_) : whole(rng_);
  return values.astype(dtype);
}

Expr Leaves::given(const Tensor& value) {
  arguments.push_back(value);
  return inputs.emplace_back(
      input(text("x{}", inputs.size()), to_shape(value.shape()), value.dtype()));
}

Expr Leaves::random(const Extents& shape, DType dtype) { return given(draw(shape, dtype)); }

Expr Leaves::weights(const Extents& shape, DType dtype) { return parameter(draw(shape, dtype)); }

Expr Leaves::indices(const Extents& shape, Int low, Int end) {
  Tensor values = Tensor::empty(DType::int64, shape);
  std::uniform_int_distribution<Int> whole(low, end - 1);
  for (Int& value : values.mutable_values<Int>()) value = whole(rng_);
  return given(values);
}

std::pair<Graph, std::vector<Tensor>> KernelCase::graph_and_arguments() const {
  Leaves leaves;
  Exprs outputs = build(leaves);
  return {with_updates(leaves.inputs, std::move(outputs), {}), leaves.arguments};
}

std::vector<KernelCase> kernel_cases() {
  std::vector<KernelCase> cases;
  add_scalar_cases(cases);
  add_array_cases(cases);
  add_layer_cases(cases);
  add_integer_cases(cases);
  return cases;
}

}  // namespace faltung
