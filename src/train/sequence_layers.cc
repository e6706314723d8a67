// Attention and the LSTM, with the weights in PyTorch's shapes and under its names.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/nn.h>

#include <cmath>

#include "functions/loop.h"
#include "train/init.h"

namespace faltung::nn {
namespace {

Expr dense(const Expr& x, const Expr& weight, const Expr& bias) {
  const Expr y = matmul(x, weight.transpose());
  return bias ? y + bias : y;
}

void expect_sequences(const char* layer, const Expr& x, const Size& size) {
  if (x.ndim() != 3 || provably_differ(x.shape(2), size))
    fail<ShapeError>("{}: an input is {}, but must be (N, length, {})", layer, x, size);
}

/// One direction of one layer.
struct LstmWeights {
  Expr input, hidden, bias;
};

/// The last hidden and cell states, and the hidden states of all positions. Time is x's first axis.
Exprs scan(const LstmWeights& weights, const Expr& x, const Expr& hidden, const Expr& cell,
           bool reverse) {
  const auto step = std::make_shared<const Loop::Body>([](Operands in) {
    const Exprs gates = split(in[2] + matmul(in[0], in[3]), 4, 1);
    const Expr memory = sigmoid(gates[1]) * in[1] + sigmoid(gates[0]) * tanh(gates[2]);
    const Expr output = sigmoid(gates[3]) * tanh(memory);
    return Exprs{output, memory, output};
  });
  const Expr driven = dense(x, weights.input, weights.bias);
  const DType dtype = driven.dtype();
  return Loop{step, 2, 1, reverse}(
      {hidden.astype(dtype), cell.astype(dtype), driven, weights.hidden.transpose().astype(dtype)});
}

}  // namespace

MultiheadAttention::MultiheadAttention(Int size, Int heads,
                                       const MultiheadAttentionOptions& options)
    : Layer("attention", options.name) {
  if (train::positive(size, "MultiheadAttention: size") %
          train::positive(heads, "MultiheadAttention: heads") !=
      0)
    fail<ShapeError>("MultiheadAttention: {} heads do not divide the size {}", heads, size);
  const auto weight = [&](const char* role, Int rows, Init init) {
    return add_parameter(role,
                         train::initial_weights({rows, size}, rows, init, options.rng).weight);
  };
  const auto bias = [&](const char* role, Int rows) {
    return options.bias ? add_parameter(role, Tensor::zeros(DType::float32, {rows})) : Parameter();
  };
  const Expr in_weight = weight("in_proj_weight", 3 * size, Init::xavier_uniform);
  const Expr in_bias = bias("in_proj_bias", 3 * size);
  const Expr out_weight = weight("out_proj.weight", size, Init::standard);
  const Expr out_bias = bias("out_proj.bias", size);

  attend_ = [=, causal = options.causal](const Expr& query, const Expr& key, const Expr& value,
                                         const Expr& mask) {
    const auto by_heads = [&](const Expr& x, Int which) {
      expect_sequences("MultiheadAttention", x, size);
      const Range rows{which * size, (which + 1) * size};
      const Expr y = dense(x, in_weight[{rows}], in_bias ? in_bias[{rows}] : Expr());
      return swapaxes(y.reshape({x.shape(0), x.shape(1), heads, size / heads}), 1, 2);
    };
    const Expr y = attention(by_heads(query, 0), by_heads(key, 1), by_heads(value, 2),
                             {.mask = mask, .causal = causal});
    return dense(swapaxes(y, 1, 2).reshape(query.shape()), out_weight, out_bias);
  };
  set_summary(text("MultiheadAttention({}, {})", size, heads));
  set_forward([attend = attend_](const Expr& x, bool /*training*/) { return attend(x, x, x, {}); });
}

Expr MultiheadAttention::attend(const Expr& query, const Expr& key, const Expr& value,
                                const Expr& mask) const {
  return apply([&] { return attend_(query, key, value, mask); });
}

LSTM::LSTM(Int input_size, Int hidden_size, const LSTMOptions& options)
    : Layer("lstm", options.name) {
  train::positive(input_size, "LSTM: input_size");
  const Int gates = 4 * train::positive(hidden_size, "LSTM: hidden_size");
  const Int directions = options.bidirectional ? 2 : 1;
  std::vector<LstmWeights> all;
  for (Int i = 0; i < train::positive(options.num_layers, "LSTM: num_layers") * directions; ++i) {
    const auto add = [&](const char* role, const Extents& shape) {
      return add_parameter(
          text("{}_l{}{}", role, i / directions, i % directions == 1 ? "_reverse" : ""),
          train::uniform_values(shape, 1 / std::sqrt(hidden_size), options.rng));
    };
    const Expr input =
        add("weight_ih", {gates, i < directions ? input_size : directions * hidden_size});
    const Expr hidden = add("weight_hh", {gates, hidden_size});
    const Expr bias = add("bias_ih", {gates});
    all.push_back({input, hidden, bias + add("bias_hh", {gates})});
  }

  run_ = [=](const Expr& x, const Expr& hidden, const Expr& cell) {
    expect_sequences("LSTM", x, input_size);
    const Shape shape = {std::ssize(all), x.shape(0), hidden_size};
    const auto first = [&](const Expr& given, Int i) {
      if (given && !std::ranges::equal(given.shape(), shape, std::not_fn(provably_differ)))
        fail<ShapeError>("LSTM: a state is {}, but must have the shape {}", given, shape);
      return (given ? broadcast_to(given, shape) : zeros(shape))[{i}];
    };
    Expr sequence = swapaxes(x, 0, 1);
    Exprs hiddens, cells;
    for (Int layer = 0; layer < std::ssize(all); layer += directions) {
      Exprs outputs;
      for (Int i = layer; i < layer + directions; ++i) {
        const Exprs results = scan(all[i], sequence, first(hidden, i), first(cell, i), i > layer);
        hiddens.push_back(results[0]);
        cells.push_back(results[1]);
        outputs.push_back(results[2]);
      }
      sequence = concat(outputs, 2);
    }
    return Result{swapaxes(sequence, 0, 1), stack(hiddens), stack(cells)};
  };
  set_summary(text("LSTM({}, {}, num_layers={}{})", input_size, hidden_size, options.num_layers,
                   options.bidirectional ? ", bidirectional=True" : ""));
  set_forward([run = run_](const Expr& x, bool /*training*/) { return run(x, {}, {}).output; });
}

LSTM::Result LSTM::run(const Expr& x, const Expr& hidden, const Expr& cell) const {
  Result result;
  apply([&] { return (result = run_(x, hidden, cell)).output; });
  return result;
}

}  // namespace faltung::nn
