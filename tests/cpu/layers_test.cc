// The kernels between the convolutions, at sizes that end inside a vector, a panel or a block.
#include <cmath>

#include "support/targets.h"

namespace faltung::test {
namespace {

class CpuLayers : public EachTarget {
 protected:
  Expr random(const Extents& shape) {
    arguments.push_back(random_tensor(rng, shape));
    return inputs.emplace_back(input("", to_shape(shape)));
  }

  /// Checks the outputs of the inputs that were made since the last call.
  void check(const std::vector<Expr>& outputs) {
    const Verification report = function(inputs, outputs).verify(arguments);
    EXPECT_TRUE(report.ok) << to_string(report);
    EXPECT_TRUE(matches_reference(inputs, outputs, arguments, 2e-5));
    inputs.clear();
    arguments.clear();
  }

  Rng rng{1};
  std::vector<Expr> inputs;
  std::vector<Tensor> arguments;
};
INSTANTIATE_FOR_EACH_TARGET(CpuLayers);

TEST_P(CpuLayers, Softmax) {
  for (const Extents& shape :
       {Extents{3, 1, 1}, {2, 5, 3}, {1, 17, 16}, {2, 3, 301}, {1, 2, 9001}}) {
    const Expr x = random(shape) * 20;
    check({softmax(x), softmax(x, 1), softmax(where(less(x, 0), -HUGE_VAL, x))});
  }
}

TEST_P(CpuLayers, Norms) {
  for (const Extents& shape :
       {Extents{19, 2, 1}, {37, 2, 7}, {2, 600, 33}, {1, 130, 70}, {1, 2, 9001}}) {
    const Expr x = random(shape) + 3;
    check({layer_norm(x, random({shape[2]}), random({shape[2]})), var(x, {.axis = 1}),
           var(x, {.axis = 2})});
  }
}

TEST_P(CpuLayers, Attention) {
  for (const auto& [queries, keys, depth] :
       {std::array{1, 1, 1}, {5, 97, 3}, {67, 7, 33}, {130, 200, 8}, {535, 250, 5}}) {
    const Expr q = random({2, queries, depth});
    const Expr k = random({2, keys, depth});
    const Expr v = random({2, keys, depth + 2});
    const Expr mask = random({queries, keys});
    check({attention(q, k, v, {.scale = 3}), attention(q, k, v, {.mask = mask, .causal = true}),
           attention(q, k, v, {less(mask, -2)})});
  }
}

TEST_P(CpuLayers, GradientsOfNormsAndAttention) {
  const auto check_gradients = [&](const Expr& y) {
    const std::vector<Expr> wrt = inputs;
    check(vjp({y}, wrt, {random(to_extents(y.shape()))}));
  };
  for (const Extents& shape : {Extents{37, 2, 7}, {2, 300, 33}, {1, 35, 2100}}) {
    check_gradients(layer_norm(random(shape) + 3, random({shape[2]}), random({shape[2]})));
    check_gradients(group_norm(moveaxis(random(shape), -1, 1), 1, random({shape[2]})));
  }
  for (const auto& [queries, keys, depth] : {std::array{5, 97, 3}, {67, 7, 33}, {230, 200, 8}}) {
    for (const bool causal : {false, true}) {
      const Expr mask = constant(random_tensor(rng, {queries, keys}));
      check_gradients(attention(random({2, queries, depth}), random({2, keys, depth}),
                                random({keys, depth + 2}), {.mask = mask, .causal = causal}));
    }
  }
}

TEST_P(CpuLayers, CausalAttentionGivesTheSameBitsOnAnyThreadCount) {
  const Extents shape{127, 16};
  const Expr y = attention(random(shape), random(shape), random(shape), {.causal = true});
  const Function alone = function(inputs, {y}, {.threads = 1});
  const Function shared = function(inputs, {y}, {.threads = 16});
  for (int trial = 0; trial < 50; ++trial) {
    for (Tensor& argument : arguments) argument = random_tensor(rng, shape);
    const Tensor wanted = alone(arguments)[0];
    EXPECT_TRUE(close(shared(arguments)[0], wanted, 0));
  }
}

TEST_P(CpuLayers, AStepMayReadFromOneConcatenationAndWriteIntoAnother) {
  const Expr x = random({1, 3, 6, 20});
  const Expr y = random({1, 6, 20});
  const Expr one = conv(x, random({1, 3, 1, 1}));
  const Expr joined = concat({one, conv(x, random({4, 3, 1, 1}))}, 1);
  check({conv(joined, random({2, 5, 1, 1})), concat({one.reshape(y.shape()) * y, y}, 2)});
}

TEST_P(CpuLayers, Resize) {
  for (const Interpolation mode :
       {Interpolation::nearest, Interpolation::linear, Interpolation::cubic}) {
    const Expr x = random({2, 19, 5, 7});
    const ResizeOptions options{.size = {9, 4}, .mode = mode};
    check({resize(x, options), max_pool(resize(max_pool(x, 2), options), 2)});
  }
}

TEST_P(CpuLayers, ElementwiseProgramsOnRowsOfEveryWidth) {
  for (const std::int64_t width : {1, 3, 8, 15, 16, 24, 47, 130, 2100}) {
    const Expr x = random({2, 11, width});
    const Expr a = x * random({width}) - random({11, 1});
    const Expr b = where(less(a, x), gelu(a), minimum(1 / (2 + square(a)), silu(x)));
    check({where(less_equal(b, 0), tanh(b), b) + a});
  }
}

}  // namespace
}  // namespace faltung::test
