// Every row of the table of scalar operations on every element type that computes, and conversions
// to each type and back, with the values at which they are most likely to go wrong.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "ops/map.h"
#include "selftest/cases.h"

namespace faltung {
namespace {

// As many operations as fit in one region together with the choice among them.
constexpr std::size_t kOperationsInKernel = 8;

Tensor awkward_values(DType dtype) {
  if (is_float(dtype)) {
    const std::vector<double> values = {
        0,        -0.0,      1,   -1,   0.5,   -2.5,  3,      -7,   0.1,
        0.999,    -0.73,     1.7, 1e-7, -1e-4, 20.25, -80.75, 1e19, 1 + 0x1p-11 + 0x1p-40,
        HUGE_VAL, -HUGE_VAL, NAN};
    return Tensor::from(values, {std::ssize(values)}).astype(dtype);
  }
  const Int most = std::numeric_limits<Int>::max() >> (64 - 8 * item_size(dtype));
  const std::vector<Int> values = {0, 1, -1, 2, -2, 3, 7, -7, 100, -91, most / 3, most, -most - 1};
  return Tensor::from(values, {std::ssize(values)}).astype(dtype);
}

/// A result for each operation, along the first axis, on every pair of awkward values. One kernel
/// computes them all, since building a kernel takes far longer than running it.
Expr apply_each(Leaves& leaves, std::span<const Scalar> ops, DType dtype) {
  const Tensor values = awkward_values(dtype);
  const Int n = std::ssize(ops);
  const Extents shape = {n, values.size(), values.size()};
  const Exprs pairs = {
      leaves.given(Tensor::from_strided(values.data(), dtype, shape, {0, item_size(dtype), 0})),
      leaves.given(Tensor::from_strided(values.data(), dtype, shape, {0, 0, item_size(dtype)}))};
  Expr result = pairs[0];
  for (Int i = 0; i < n; ++i) {
    Tensor chosen = Tensor::zeros(DType::boolean, {n, 1, 1});
    chosen.mutable_values<bool>()[i] = true;
    const Expr value = make(Map{ops[i]}, Exprs(pairs.begin(), pairs.begin() + rule(ops[i]).arity));
    result = where(leaves.given(chosen), value.astype(dtype), result);
  }
  return result;
}

bool applies(Scalar op, DType dtype) {
  using enum Scalar;
  if (dtype == DType::boolean)
    return is_comparison(op) || contains(std::array{add, multiply, minimum, maximum}, op);
  return is_float(dtype) ? rule(op).real != nullptr : rule(op).integer != nullptr;
}

void add_operations(std::vector<KernelCase>& cases, DType dtype) {
  std::vector<Scalar> ops;
  for (int i = 0; i <= static_cast<int>(Scalar::less_equal); ++i) {
    if (applies(static_cast<Scalar>(i), dtype)) ops.push_back(static_cast<Scalar>(i));
  }
  for (std::size_t first = 0; first < ops.size(); first += kOperationsInKernel) {
    std::vector<Scalar> some;
    std::vector<std::string_view> names;
    for (std::size_t i = first; i < std::min(ops.size(), first + kOperationsInKernel); ++i) {
      some.push_back(ops[i]);
      names.push_back(rule(ops[i]).name);
    }
    cases.push_back({text("{}: {}", dtype, join(names, ", ")),
                     [=](Leaves& leaves) { return Exprs{apply_each(leaves, some, dtype)}; }});
  }
}

/// To each of the types and back, so that one kernel holds two conversions.
Exprs convert_to(Leaves& leaves, DType from, std::span<const DType> types) {
  const Expr x = leaves.given(awkward_values(from));
  Exprs results;
  for (const DType to : types) {
    if (to != from) results.push_back(x.astype(to).astype(from));
  }
  return results;
}

}  // namespace

void add_scalar_cases(std::vector<KernelCase>& cases) {
  cases.push_back({"fused elementwise with broadcasts",
                   [](Leaves& leaves) {
                     const Expr x = leaves.random({3, 50, 67});
                     return Exprs{relu(exp(x * 0.5) - leaves.random({50, 1})) * sqrt(abs(x) + 1)};
                   },
                   true});
  std::vector<DType> types;
  for (const ElementType& type : kElementTypes) {
    if (is_computed(type.dtype)) add_operations(cases, type.dtype);
    // Some devices lack float64, whose own case converts both ways.
    if (type.dtype != DType::float64) types.push_back(type.dtype);
  }
  for (const DType from : {DType::float32, DType::float64, DType::int64}) {
    cases.push_back({text("{}: astype", from),
                     [=](Leaves& leaves) { return convert_to(leaves, from, types); }});
  }
}

}  // namespace faltung
