// Reductions, movement, indexing, random numbers and matrix products. The sizes are odd, and some
// span several work-groups or threads.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>
#include <faltung/network.h>
#include <faltung/random.h>

#include "functions/bitwise.h"
#include "functions/weighted_rows.h"
#include "ops/gather.h"
#include "ops/movement.h"
#include "ops/ranking.h"
#include "ops/reduce.h"
#include "selftest/cases.h"

namespace faltung {
namespace {

/// Random values among which some are equal and, if they are floats, a few are NaN.
Expr with_ties(Leaves& leaves, const Extents& shape, DType dtype) {
  const Expr x = leaves.random(shape, dtype);
  Tensor values = leaves.arguments.back().astype(DType::float64).copy();
  const auto all = values.mutable_values<double>();
  for (std::size_t i = 3; i < all.size(); i += 4) all[i] = i % 1000 == 3 ? NAN : all[i - 2];
  leaves.arguments.back() = values.astype(dtype);
  return x;
}

void add_reductions(std::vector<KernelCase>& cases) {
  cases.push_back({"sum of rows and of columns",
                   [](Leaves& leaves) {
                     const Expr x = leaves.random({701, 37});
                     return Exprs{sum(x, {.axis = 0}), sum(x, {.axis = 1})};
                   },
                   true});
  cases.push_back({"sum of all, of separate axes and of nothing", [](Leaves& leaves) {
                     const Expr x = leaves.random({5, 7, 611});
                     return Exprs{sum(x),
                                  sum(square(x) * leaves.random({7, 1}), {.axis = Axes{0, 2}}),
                                  sum(leaves.random({3, 0}), {.axis = 1})};
                   }});
  for (const DType dtype : {DType::float32, DType::float64, DType::int32, DType::uint8}) {
    cases.push_back({text("{}: prod, min, max, argmin, argmax", dtype), [=](Leaves& leaves) {
                       const Expr x = with_ties(leaves, {3, 530, 5}, dtype);
                       return Exprs{prod(x, {.axis = 2}), min(x, {.axis = 2}), max(x, {.axis = 2}),
                                    argmin(x, {.axis = 1}), argmax(x, {.axis = 2})};
                     }});
  }
  for (const DType dtype : {DType::float32, DType::int64}) {
    cases.push_back({text("{}: scan and top_k", dtype), [=](Leaves& leaves) {
                       const Expr x = leaves.random({3, 41, 5}, dtype);
                       const Expr y = with_ties(leaves, {3, 41, 5}, dtype);
                       return Exprs{cumsum(x, 1), make(Scan{2, true}, {x, x}),
                                    make(ArgTopK{1, 9, true}, {y}),
                                    make(ArgTopK{2, 5, false}, {y})};
                     }});
  }
  cases.push_back({"non_max_suppression", [](Leaves& leaves) {
                     const Expr corners = leaves.random({2, 30, 2});
                     const Expr limit = leaves.given(Tensor::from<float>({0.3F}, {}));
                     return Exprs{
                         make(NonMaxSuppression{9}, {concat({corners, corners + 1}, 2),
                                                     leaves.random({2, 3, 30}), limit, -limit})};
                   }});
}

void add_movement(std::vector<KernelCase>& cases) {
  cases.push_back({"transpose and split",
                   [](Leaves& leaves) {
                     Exprs parts = split(leaves.random({72, 1}), 4);
                     parts.push_back(leaves.random({35, 131}).transpose());
                     return parts;
                   },
                   true});
  for (const DType dtype : {DType::float32, DType::float16, DType::int64, DType::boolean}) {
    cases.push_back({text("{}: slice, pad, concat, gather", dtype), [=](Leaves& leaves) {
                       const Expr x = leaves.random({4, 9, 21}, dtype);
                       const Expr part = slice_axis(x, 2, 19, 6, -3);
                       return Exprs{concat({x, part}, 2), concat({part, part}, 0),
                                    pad_axis(x, 1, 2, 14), take(x, leaves.indices({13}, -9, 9), 1)};
                     }});
  }
  for (const DType dtype : {DType::float32, DType::int64}) {
    cases.push_back(
        {text("{}: scatter", dtype), [=](Leaves& leaves) {
           const Exprs in = {leaves.random({3, 17, 5}, dtype), leaves.indices({3, 17, 5}, -6, 6)};
           Exprs results;
           for (const Scalar op : {Scalar::add, Scalar::multiply, Scalar::minimum, Scalar::maximum})
             results.push_back(make(Scatter{{1, {}}, 6, op}, in));
           return results;
         }});
  }
  cases.push_back({"weighted_rows and bit_cast", [](Leaves& leaves) {
                     const Expr table = leaves.random({9, 37});
                     return Exprs{make(WeightedRows{}, {table, leaves.indices({50, 3}, -1, 9),
                                                        leaves.random({50, 3})}),
                                  bit_cast(table, DType::int32)};
                   }});
  cases.push_back({"arange and random numbers", [](Leaves& /*leaves*/) {
                     Random rng(7);
                     return Exprs{arange(301), rng.uniform({37, 9}), rng.normal({1001})};
                   }});
}

void add_products(std::vector<KernelCase>& cases) {
  for (const DType dtype : {DType::float32, DType::float64, DType::int32}) {
    cases.push_back({text("{}: matmul", dtype),
                     [=](Leaves& leaves) {
                       const Expr a = leaves.random({19, 45}, dtype);
                       const Expr b = leaves.random({45, 23}, dtype);
                       return Exprs{matmul(a, b), matmul(a.transpose(), a),
                                    matmul(b, b.transpose())};
                     },
                     dtype == DType::float32});
  }
  // Libraries keep another kernel for large products. No tile divides these sizes.
  const auto large = [](Leaves& leaves) {
    return Exprs{matmul(leaves.random({1056, 1001}), leaves.random({1001, 1040}))};
  };
  cases.push_back({.name = "large product", .build = large, .is_large = true});
  cases.push_back({"matmul in batches, with broadcasts and epilogues", [](Leaves& leaves) {
                     const Expr a = leaves.random({2, 3, 16, 32});
                     const Expr dense = matmul(a, leaves.weights({32, 21})) + leaves.weights({21});
                     return Exprs{matmul(a, leaves.random({2, 3, 32, 16})),
                                  matmul(a, leaves.random({3, 32, 7})),
                                  relu(dense + leaves.random({2, 3, 16, 21}))};
                   }});
}

}  // namespace

void add_array_cases(std::vector<KernelCase>& cases) {
  add_reductions(cases);
  add_movement(cases);
  add_products(cases);
}

}  // namespace faltung
