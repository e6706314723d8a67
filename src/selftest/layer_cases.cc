// Convolutions by every algorithm, pools, norms, losses and loops, each with its gradients.
#include <faltung/array.h>
#include <faltung/conv.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>
#include <faltung/network.h>
#include <faltung/random.h>

#include "functions/loop.h"
#include "selftest/cases.h"

namespace faltung {
namespace {

Exprs with_gradients(Leaves& leaves, const Expr& y, const Exprs& wrt) {
  Exprs results = vjp({y}, wrt, {leaves.random(extents(y), y.dtype())});
  results.push_back(y);
  return results;
}

struct ConvCase {
  std::string name;
  Extents x, w;
  ConvOptions options;
  std::vector<Algorithm> algorithms;
  DType dtype = DType::float32;
  /// Whether the activations are channels-last, as inside a network.
  bool is_interior = true;
};

Exprs three_passes(Leaves& leaves, const ConvCase& layer, Algorithm algorithm) {
  const Axes last = layer.is_interior ? channels_last_order(static_cast<int>(layer.x.size()))
                                      : axis_range(0, static_cast<int>(layer.x.size()));
  ConvOptions options = layer.options;
  options.algorithm = algorithm;
  const Expr x = leaves.random(permuted(layer.x, last), layer.dtype);
  const Expr w = leaves.weights(layer.w, layer.dtype);
  const Expr bias = leaves.weights({layer.w[0]}, layer.dtype);
  const Expr y = conv(x.transpose(inverse(last)), w, bias, options);
  const Expr residual = leaves.random(permuted(extents(y), last), layer.dtype);
  Exprs results = vjp({y.transpose(last)}, {x, w}, {residual});
  results.push_back(relu(y + residual.transpose(inverse(last))).transpose(last));
  return results;
}

void add_convolutions(std::vector<KernelCase>& cases) {
  using enum Algorithm;
  const std::vector plain = {automatic, direct, gemm};
  const std::vector all = {automatic, direct, gemm, winograd, winograd_fp16, fft};
  const std::vector<ConvCase> layers = {
      {"3x3", {2, 12, 11, 14}, {10, 12, 3, 3}, {.padding = 1}, all},
      {"3x3, channels-first",
       {2, 5, 4, 3},
       {7, 5, 3, 3},
       {.padding = 1},
       all,
       DType::float32,
       false},
      {"3x3, dilated, in groups, flipped",
       {1, 6, 13, 12},
       {9, 2, 3, 3},
       {.padding = {2, 0}, .dilation = {2, 1}, .groups = 3, .flip = true},
       all},
      {"1x1", {2, 16, 8, 4}, {32, 16, 1, 1}, {}, plain},
      {"5x4, strided",
       {2, 6, 13, 11},
       {10, 3, 5, 4},
       {.stride = {2, 3}, .padding = 2, .groups = 2},
       plain},
      {"depthwise",
       {2, 19, 9, 10},
       {19, 1, 3, 3},
       {.stride = 2, .padding = 1, .groups = 19},
       {automatic}},
      {"depthwise, dilated, two filters each, flipped",
       {2, 5, 3, 6, 11},
       {10, 1, 2, 3, 5},
       {.padding = {1, 0, 3}, .dilation = {1, 2, 2}, .groups = 5, .flip = true},
       {automatic}},
      {"1-D", {3, 5, 211}, {6, 5, 3}, {.padding = Padding::causal()}, all},
      {"3-D",
       {1, 3, 5, 6, 7},
       {5, 3, 3, 3, 3},
       {.padding = 1},
       {automatic, direct, gemm, winograd}},
      {"3-D, strided", {1, 5, 6, 5, 7}, {6, 5, 2, 3, 2}, {.stride = {2, 1, 2}}, {automatic, gemm}},
      {"float64", {2, 5, 7, 6}, {6, 5, 3, 2}, {.stride = {1, 2}}, plain, DType::float64},
  };
  cases.push_back({.name = "conv 3x3 at stride 2, wide enough for Winograd",
                   .build =
                       [](Leaves& leaves) {
                         const Expr x = leaves.random({1, 23, 24, 64}).transpose({0, 3, 1, 2});
                         const Expr w = leaves.weights({64, 64, 3, 3});
                         return Exprs{
                             conv(x, w, {.stride = 2, .padding = 1}).transpose({0, 2, 3, 1})};
                       },
                   .is_cpu_only = true});
  for (const ConvCase& layer : layers) {
    for (const Algorithm algorithm : layer.algorithms) {
      cases.push_back({text("conv {}: {}", layer.name, algorithm),
                       [=](Leaves& leaves) { return three_passes(leaves, layer, algorithm); },
                       &layer == layers.data() && algorithm == automatic,
                       algorithm == winograd_fp16 || algorithm == fft});
    }
  }
}

void add_pools(std::vector<KernelCase>& cases) {
  const PoolOptions overlapping{.stride = 2, .padding = 1, .ceil_mode = true};
  for (const Extents& shape : {Extents{2, 7, 9, 10}, Extents{1, 3, 5, 4, 6}}) {
    cases.push_back({text("max_pool and avg_pool, {}-D", shape.size() - 2), [=](Leaves& leaves) {
                       const Expr x = leaves.random(shape);
                       // Rounding makes ties.
                       const Expr tied = round(x);
                       Exprs results =
                           with_gradients(leaves, max_pool(tied, 3, overlapping), {tied});
                       results.push_back(avg_pool(x, 3, overlapping));
                       return results;
                     }});
  }
  cases.push_back({"prob_max_pool", [](Leaves& leaves) {
                     const Expr z = leaves.random({2, 3, 8, 9});
                     const auto alone = prob_max_pool_channels(leaves.random({5, 12}), 3);
                     const auto drawn =
                         prob_max_pool(z, {2, 3}, leaves.random({2, 3, 4, 3}), {.rng = Random(3)});
                     return Exprs{alone.p, alone.h,        drawn.p,
                                  drawn.h, drawn.p_sample, drawn.h_sample};
                   }});
}

void add_norms(std::vector<KernelCase>& cases) {
  cases.push_back({"batch_norm", [](Leaves& leaves) {
                     const Expr x = leaves.random({4, 5, 6, 7});
                     const Expr scale = leaves.random({5});
                     return with_gradients(leaves, batch_norm(x, scale, leaves.random({5}), {}, {}),
                                           {x, scale});
                   }});
  cases.push_back({.name = "batch_norm and relu, too large to share buffers",
                   .build =
                       [](Leaves& leaves) {
                         const Expr x = leaves.random({1500, 45});
                         const Expr scale = leaves.random({45});
                         const Expr y = batch_norm(x, scale, leaves.random({45}), {}, {});
                         return with_gradients(leaves, relu(y), {x, scale});
                       },
                   .is_large = true});
  cases.push_back({.name = "norms inside the layers around them, and masks as bits",
                   .build =
                       [](Leaves& leaves) {
                         const Exprs w = {leaves.weights({17, 1, 1, 1}),
                                          leaves.weights({3, 17, 1, 1}),
                                          leaves.weights({3, 3, 1, 1})};
                         const Expr first = conv(leaves.random({2, 1, 175, 177}), w[0]);
                         const Expr pooled = max_pool(relu(batch_norm(first, {}, {}, {}, {})), 2);
                         const Expr second =
                             silu(batch_norm(conv(pooled, w[1], {.padding = 10}), {}, {}, {}, {}));
                         return with_gradients(
                             leaves, conv(dropout(conv(second, w[2]), 0.5, Random(1)), w[2]), w);
                       },
                   .is_cpu_only = true});
  cases.push_back({"layer_norm", [](Leaves& leaves) {
                     const Exprs in = {leaves.random({7, 99}), leaves.random({99}),
                                       leaves.random({99})};
                     return with_gradients(leaves, layer_norm(in[0], in[1], in[2]), in);
                   }});
  cases.push_back({"group_norm and softmax", [](Leaves& leaves) {
                     const Expr x = leaves.random({2, 6, 5, 7});
                     return Exprs{group_norm(max_pool(x, 2), 3), softmax(x, 1), softmax(x)};
                   }});
  cases.push_back({"softmax and cross_entropy", [](Leaves& leaves) {
                     const Expr z = leaves.random({9, 17});
                     return with_gradients(leaves,
                                           cross_entropy(z * 30, leaves.indices({9}, 0, 17)), {z});
                   }});
}

void add_attention(std::vector<KernelCase>& cases) {
  cases.push_back({"attention, causal, with heads split and joined", [](Leaves& leaves) {
                     const Exprs qkv =
                         split(leaves.random({2, 101, 9, 5}).transpose({0, 2, 1, 3}), 3, 1);
                     const Expr y = attention(qkv[0], qkv[1], qkv[2], {.causal = true});
                     return Exprs{y.transpose({0, 2, 1, 3})};
                   }});
  cases.push_back({"attention, masked", [](Leaves& leaves) {
                     const Expr q = leaves.random({2, 7, 6});
                     const Expr k = leaves.random({2, 19, 6});
                     const Expr v = leaves.random({19, 3});
                     const Expr bias = leaves.random({7, 19});
                     Exprs results = with_gradients(leaves, attention(q, k, v, {bias}), {q, k, v});
                     results.push_back(attention(q, k, v, {less(bias, -1.5)}));
                     return results;
                   }});
}

/// What networks do between their convolutions.
void add_connections(std::vector<KernelCase>& cases) {
  cases.push_back({"split, resize and concat in place", [](Leaves& leaves) {
                     const auto layer = [&](const Expr& x, Int filters) {
                       const Expr w = leaves.weights({filters, x.shape(1).value(), 3, 3});
                       return silu(conv(x, w, {.padding = 1}));
                     };
                     const Exprs halves = split(layer(leaves.random({2, 3, 6, 8}), 10), 2, 1);
                     const Expr enlarged = resize(layer(max_pool(halves[0], 2), 19),
                                                  {.scale = {2}, .mode = Interpolation::linear});
                     const Expr sum = halves[1] + layer(halves[1], 5);
                     return Exprs{layer(concat({halves[0], halves[1], sum, enlarged}, 1), 2)};
                   }});
  cases.push_back({"resize's gradients", [](Leaves& leaves) {
                     const Expr x = leaves.random({2, 3, 9, 4});
                     const Expr y = resize(x, {.size = {2, 7}, .mode = Interpolation::linear});
                     return with_gradients(leaves, resize(y, {.scale = {2}}), {x});
                   }});
  cases.push_back({"loop", [](Leaves& leaves) {
                     const auto step = [](Operands in) {
                       const Expr next = tanh(matmul(in[0], in[2]) / 4 + in[1]);
                       return Exprs{next, next};
                     };
                     const Loop loop{std::make_shared<Loop::Body>(step), 1, 1};
                     const Exprs in = {leaves.random({2, 5}), leaves.random({3, 2, 5}),
                                       leaves.weights({5, 5})};
                     return with_gradients(leaves, loop(in)[1], in);
                   }});
}

}  // namespace

void add_layer_cases(std::vector<KernelCase>& cases) {
  add_convolutions(cases);
  add_pools(cases);
  add_norms(cases);
  add_attention(cases);
  add_connections(cases);
}

}  // namespace faltung
