// RNN, LSTM and GRU, as loops. The inputs of all steps are multiplied by W at once.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/loop.h"
#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/activations.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

/// One direction's weights, with the gates side by side on the last axis.
struct Cell {
  Expr r, r_bias;
  /// Null without peepholes.
  Expr p;
  std::span<const Activation> activations;
};

/// The next hidden state, and any further states, from a step's weighted input and the last states.
using Step = std::function<Exprs(const Cell& cell, const Expr& input, Operands states)>;

std::vector<Activation> activations_of(Call& in, const std::vector<std::string>& defaults,
                                       Int directions) {
  std::vector<std::string> names = defaults;
  if (directions == 2) names.insert(names.end(), defaults.begin(), defaults.end());
  const std::size_t count = names.size();
  names = in.find<std::vector<std::string>>("activations").value_or(names);
  // The schema's default has those of both directions.
  if (directions == 1 && names.size() == 2 * count) names.resize(count);
  if (names.size() != count) {
    fail<ModelError>("there are {} activations, but must be {}", names.size(), count);
  }
  // Each activation takes the coefficients that it has from the front of their lists.
  std::map<std::string, std::size_t> taken;
  const auto next = [&](const std::string& name, double otherwise) -> double {
    const auto list = in.find<std::vector<float>>("activation_" + name);
    return list && taken[name] < list->size() ? (*list)[taken[name]++] : otherwise;
  };
  in.accept("activation_alpha");
  in.accept("activation_beta");
  const std::optional<double> limit = in.find<double>("clip");
  if (limit && !(*limit > 0)) fail<ModelError>("clip is {}, but must be positive", *limit);
  std::vector<Activation> all;
  for (const std::string& name : names) {
    all.emplace_back([f = activation(name, next), limit](const Expr& x) {
      return f(limit ? clip(x, -*limit, *limit) : x);
    });
  }
  return all;
}

/// The inputs that all three operators have, checked, time first, and in the type for computing.
class Recurrence {
 public:
  Recurrence(Call& in, Int gates, const std::vector<std::string>& activations)
      : in_(in),
        gates_(gates),
        batch_first_(in.opset() >= 14 && in.flag("layout")),
        direction_(in.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        activations_(activations_of(in, activations, directions_)),
        x_(floats(in, 0)) {
    if (x_.ndim() != 3 || in[2].ndim() != 3) {
      fail<ShapeError>("X and R are {} and {}, but must have three axes", x_, in[2]);
    }
    x_ = turned(x_).astype(compute_type(x_.dtype()));
    // R's shape says the same, and cannot be wrong.
    in.accept("hidden_size");
    hidden_ = in[2].shape(2);
    in.accept("output_sequence");
  }

  /// An input with an entry for each direction. Zeros if it is left out.
  Expr weights(std::size_t i, const std::string& name, Shape shape) const {
    shape.insert(shape.begin(), directions_);
    return in_.has(i) ? expect_shape(in_[i], shape, name).astype(x_.dtype())
                      : zeros(shape, x_.dtype());
  }

  /// Y, and the last of each state. Their first values are the inputs from 5 on.
  Exprs run(std::size_t state_count, const Step& step) const {
    const Size width = gates_ * hidden_;
    if (!in_.has(1)) fail<ModelError>("W is missing");
    const Expr w = weights(1, "W", {width, x_.shape(2)});
    const Expr r = weights(2, "R", {width, hidden_});
    const Expr b = weights(3, "B", {2 * width});
    std::vector<Exprs> results(1 + state_count);
    for (Int d = 0; d < directions_; ++d) {
      const Exprs biases = split(b[{d}], 2);
      const std::size_t each = activations_.size() / directions_;
      Exprs operands;
      for (std::size_t i = 0; i < state_count; ++i) operands.push_back(initial(5 + i)[{d}]);
      operands.push_back(matmul(x_, w[{d}].transpose()) + biases[0]);
      if (in_.has(4)) operands.push_back(within_lengths());
      const Loop loop{body(step, state_count, std::span(activations_).subspan(d * each, each)),
                      state_count, operands.size() - state_count,
                      direction_ == "reverse" || d == 1};
      operands.insert(operands.end(), {r[{d}].transpose(), biases[1]});
      if (in_.has(7)) operands.push_back(weights(7, "P", {3 * hidden_})[{d}]);
      const Exprs last = loop(operands);
      results[0].push_back(last.back());
      for (std::size_t i = 0; i < state_count; ++i) results[1 + i].push_back(last[i]);
    }
    const Expr y = stack(results[0], 1);
    Exprs outputs{batch_first_ ? moveaxis(y, 2, 0) : y};
    for (std::size_t i = 0; i < state_count; ++i) outputs.push_back(turned(stack(results[1 + i])));
    for (Expr& output : outputs) output = output.astype(in_[0].dtype());
    return outputs;
  }

 private:
  Expr turned(const Expr& x) const { return batch_first_ ? swapaxes(x, 0, 1) : x; }

  Expr initial(std::size_t i) const {
    const Shape shape{directions_, x_.shape(1), hidden_};
    if (!in_.has(i)) return zeros(shape, x_.dtype());
    return expect_shape(turned(in_[i]), shape, "an initial state").astype(x_.dtype());
  }

  /// For each step and sequence, whether the sequence has that step.
  Expr within_lengths() const {
    const Size& steps = x_.shape(0);
    const Expr given = expect_shape(integers(in_, 4), {x_.shape(1)}, "sequence_lens");
    const Expr lengths = take(arange(steps + 1), from_zero(given, steps + 1));
    return less(expand_dims(arange(steps), {1, 2}), expand_dims(lengths, {1}));
  }

  /// Past a sequence's end its output is zero, and its states stand still.
  std::shared_ptr<Loop::Body> body(const Step& step, std::size_t states,
                                   std::span<const Activation> own) const {
    return std::make_shared<Loop::Body>([step, states, has_lengths = in_.has(4),
                                         activations =
                                             std::vector(own.begin(), own.end())](Operands in) {
      const Operands shared = in.subspan(states + (has_lengths ? 2 : 1));
      const Cell cell{shared[0], shared[1], shared.size() > 2 ? shared[2] : Expr(), activations};
      Exprs next = step(cell, in[states], in.first(states));
      next.push_back(next[0]);
      for (std::size_t k = 0; k <= states && has_lengths; ++k)
        next[k] = where(in[states + 1], next[k], k < states ? in[k] : zeros_like(next[k]));
      return next;
    });
  }

  Call& in_;
  Int gates_;
  bool batch_first_;
  std::string direction_;
  Int directions_;
  std::vector<Activation> activations_;
  Expr x_;
  Size hidden_;
};

Exprs rnn(Call& in) {
  return Recurrence(in, 1, {"Tanh"})
      .run(1, [](const Cell& cell, const Expr& input, Operands states) {
        return Exprs{cell.activations[0](input + (matmul(states[0], cell.r) + cell.r_bias))};
      });
}

Exprs lstm(Call& in) {
  const Recurrence recurrence(in, 4, {"Sigmoid", "Tanh", "Tanh"});
  const bool coupled = in.flag("input_forget");
  return recurrence.run(2, [coupled](const Cell& cell, const Expr& input, Operands states) {
    const Exprs z = split(input + (matmul(states[0], cell.r) + cell.r_bias), 4, 1);
    const auto gate = [&](std::size_t k, const Expr& memory) {
      return cell.activations[0](cell.p ? z[k] + split(cell.p, 3)[k] * memory : z[k]);
    };
    const Expr admit = gate(0, states[1]);
    const Expr keep = coupled ? 1 - admit : gate(2, states[1]);
    const Expr memory = keep * states[1] + admit * cell.activations[1](z[3]);
    return Exprs{gate(1, memory) * cell.activations[2](memory), memory};
  });
}

Exprs gru(Call& in) {
  const Recurrence recurrence(in, 3, {"Sigmoid", "Tanh"});
  const bool reset_last = in.integer("linear_before_reset", 0) != 0;
  return recurrence.run(1, [reset_last](const Cell& cell, const Expr& input, Operands states) {
    const Expr& h = states[0];
    const Size& n = h.shape(1);
    const auto weighted = [&](const Expr& v, const Range& columns) {
      return matmul(v, cell.r[{Range{}, columns}]) + cell.r_bias[{columns}];
    };
    const Range first_two{0, 2 * n};
    const Range third{2 * n, 3 * n};
    const Exprs gates =
        split(cell.activations[0](input[{Range{}, first_two}] + weighted(h, first_two)), 2, 1);
    const Expr carried = reset_last ? gates[1] * weighted(h, third) : weighted(gates[1] * h, third);
    const Expr fresh = cell.activations[1](input[{Range{}, third}] + carried);
    return Exprs{(1 - gates[0]) * fresh + gates[0] * h};
  });
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"RNN", 1, "-www-", rnn},
      {"LSTM", 1, "-www---w", lstm},
      {"GRU", 3, "-www-", gru},
  };
}

}  // namespace faltung::onnx
