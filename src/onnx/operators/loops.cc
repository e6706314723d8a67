// Loop and Scan. A long one whose iterations are all alike is compiled once. Any other is unrolled,
// which lets its shapes and branches change from one iteration to the next.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <algorithm>

#include "functions/promote.h"
#include "graph/walk.h"
#include "onnx/constants.h"
#include "onnx/limits.h"
#include "onnx/loop_body.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/movement.h"

namespace faltung::onnx {
namespace {

using List = std::vector<Value>;

/// Up to so many iterations, unrolling is as quick to compile, and fuses better.
constexpr Int kMostUnrolled = 16;

/// Keeps a counter from growing into a chain that each iteration would have to compute again.
Value settled_state(const Value& x) {
  if (x.sequence() != nullptr || x.host() != nullptr || x.narrow() != nullptr ||
      !is_computed(x.dtype()) || !HostArray::suits(DType::int64, x.shape())) {
    return x;
  }
  const Tensor value = constant_value(x.expr());
  return value ? Value::constant(value) : x;
}

Exprs exprs_of(const List& values) {
  Exprs exprs;
  std::ranges::transform(values, std::back_inserter(exprs), &Value::expr);
  return exprs;
}

/// The states of a loop that is being unrolled, and the other results of its iterations so far.
class Unrolling {
 public:
  /// `rows` declares those other results.
  Unrolling(Call& in, const List& states, std::span<const Declaration> rows)
      : in_(in),
        held_(in.held()),
        first_(std::ssize(held_)),
        count_(std::ssize(states)),
        rows_(rows) {
    held_.insert(held_.end(), states.begin(), states.end());
  }

  List states() const { return {held_.begin() + first_, held_.begin() + first_ + count_}; }

  /// The next states, and then a row of each other result.
  void add(const List& results) {
    if (++done_ > kMostIterations) fail<ModelError>("it runs more than {} times", kMostIterations);
    std::transform(results.begin(), results.begin() + count_, held_.begin() + first_,
                   settled_state);
    held_.insert(held_.end(), results.begin() + count_, results.end());
  }

  /// Call it after each iteration that `more` are sure to follow. If the last two were the same
  /// amount of work, and the rest at that rate would pass the limit on nodes, it fails at once.
  void expect(Int more) {
    const Int work = in_.unrolled() - std::exchange(counted_, in_.unrolled());
    const Int to_come = work * std::min(more, kMostIterations);
    // A short run of costly iterations may be followed by cheap ones, so it takes a real sample.
    const bool is_sampled = counted_ > kMostNodes / 16;
    if (work == std::exchange(last_work_, work) && is_sampled && counted_ + to_come > kMostNodes)
      in_.unroll(to_come);
  }

  List finish() const {
    List outputs = states();
    for (std::size_t k = 0; k < rows_.size(); ++k) {
      Exprs rows;
      for (std::size_t i = first_ + count_ + k; i < held_.size(); i += rows_.size())
        rows.push_back(held_[i].expr());
      outputs.emplace_back(rows.empty() ? no_rows(rows_[k]) : stack(rows));
    }
    return outputs;
  }

 private:
  static Expr no_rows(const Declaration& row) {
    Shape shape = {0};
    for (const Size& size : row.shape.value_or(Shape())) shape.push_back(size.known() ? size : 0);
    return zeros(shape, element_type(row.element_type));
  }

  Call& in_;
  List& held_;
  Int first_, count_, done_ = 0;
  std::span<const Declaration> rows_;
  Int counted_ = in_.unrolled(), last_work_ = 0;
};

/// What follows from constants alone, such as a counter and a condition on it.
struct Foreseen {
  /// Nothing if data decides.
  std::optional<Size> trips;
  /// The last value of each state, or null.
  std::vector<Tensor> states;
};

/// The body's operands are the states and the iteration's number, and its last output is the
/// condition.
Foreseen foresee(Call& in, const LoopBody& body, const Exprs& first, const Size& most) {
  const auto value_of = [](const Expr& x) {
    return HostArray::suits(DType::int64, x.shape()) ? constant_value(x) : Tensor();
  };
  const auto is_true = [](const Tensor& x) { return x.astype(DType::int64).values<Int>()[0] != 0; };
  const Tensor fixed = constant_value(body.outputs().back());
  const bool never_stops = fixed && is_true(fixed);
  std::vector<Tensor> states(first.size());
  if (!most.known() || (never_stops && most.value() > kMostIterations))
    return {never_stops ? std::optional(most) : std::nullopt, states};
  std::ranges::transform(first, states.begin(), value_of);
  for (Int i = 0; i < most.value(); ++i) {
    if (never_stops && std::ranges::none_of(states, &Tensor::operator bool)) break;
    in.unroll(1);
    // A state that depends on data stays a placeholder, which has no constant value.
    Exprs now = body.inputs();
    for (std::size_t k = 0; k < states.size(); ++k) {
      if (states[k]) now[k] = constant(states[k]);
    }
    now.back() = full({}, i);
    const auto next = [&](const Expr& y) { return value_of(replace({y}, body.inputs(), now)[0]); };
    for (std::size_t k = 0; k < states.size(); ++k) {
      if (states[k]) states[k] = next(body.outputs()[k]);
    }
    const Tensor going = next(body.outputs().back());
    if (!going) return {};
    if (!is_true(going)) return {i + 1, states};
  }
  return {most, states};
}

/// A loop that asks the data after each iteration. Its states and its counter are made to depend on
/// the answer, so that no constant tells one iteration's stage from the next.
List run_in_stages(Call& in, const LoopBody& body, const List& states, Int most,
                   std::span<const Declaration> rows) {
  List carried = states;
  carried.emplace_back(full({}, 0));
  Unrolling loop(in, carried, rows);
  for (Int i = 0; i < most; ++i) {
    const Exprs now = exprs_of(loop.states());
    in.unroll(1);
    Exprs results = replace(body.outputs(), body.inputs(), now);
    const Expr going = results.back().reshape({}).astype(DType::boolean);
    results.pop_back();
    results.insert(results.begin() + std::ssize(states), now.back() + 1);
    for (std::size_t k = 0; k < now.size(); ++k) {
      if (constant_value(results[k])) results[k] = where(going, results[k], results[k]);
    }
    loop.add({results.begin(), results.end()});
    if (i + 1 < most && one_integer(in, going, "the condition") == 0) break;
  }
  List outputs = loop.finish();
  outputs.erase(outputs.begin() + std::ssize(states));
  return outputs;
}

Outputs loop_operator(Call& in) {
  const auto graph = in.get<Subgraph>("body");
  List states;
  for (std::size_t i = 2; i < in.input_count(); ++i) states.push_back(in.any(i));
  if (graph->outputs.size() <= states.size()) {
    fail<ModelError>("its body has {} outputs, but needs {}", graph->outputs.size(),
                     states.size() + 1);
  }
  const auto rows = std::span(graph->outputs).subspan(1 + states.size());
  Size most = in.has(0) ? maximum(one_size(in, 0), 0) : INT64_MAX;
  if (in.has(1) && one_integer(in, in.value(1), "the condition") == 0) most = 0;
  // With only a trip count, the body's condition decides nothing.
  const bool is_counted = in.has(0) && !in.has(1);
  const Value yes =
      HostArray{DType::boolean, in.has(1) ? to_extents(in.value(1).shape()) : Extents(), {1}};
  // From the states and the iteration's number, to the states, the rows and the condition.
  const LoopBody::Step step = [&](List operands) {
    std::rotate(operands.begin(), operands.end() - 1, operands.end());
    operands.insert(operands.begin() + 1, yes);
    List results = in.run(*graph, operands);
    if (is_counted) results[0] = yes;
    if (results[0].sequence() != nullptr || element_count(results[0].shape()) != 1)
      fail<ModelError>("the body's condition must be one bool");
    std::rotate(results.begin(), results.begin() + 1, results.end());
    return results;
  };
  const auto numbered = [](List values, Int i) {
    values.emplace_back(HostArray{DType::int64, {}, {i}});
    return values;
  };

  if (!most.known() || most.value() > kMostUnrolled) {
    if (std::optional<LoopBody> body = LoopBody::of(in, step, numbered(states, 0), states.size())) {
      const auto [trips, last] = foresee(in, *body, exprs_of(states), most);
      if (!trips) return run_in_stages(in, *body, states, most.value(), rows);
      if (provably_less(kMostElements / 64, *trips))
        fail<ModelError>("it runs more than {} times", kMostElements / 64);
      body->drop_output(body->outputs().size() - 1);
      Exprs operands = exprs_of(states);
      operands.push_back(arange(*trips));
      Exprs results = body->repeat(operands);
      for (std::size_t k = 0; k < last.size(); ++k) {
        if (last[k]) results[k] = constant(last[k]);
      }
      return results;
    }
  }
  if (most.value() > kMostIterations && is_counted)
    fail<ModelError>("it runs more than {} times", kMostIterations);
  Unrolling loop(in, states, rows);
  for (Int i = 0; i < most.value(); ++i) {
    const List results = step(numbered(loop.states(), i));
    loop.add({results.begin(), results.end() - 1});
    if (is_counted) loop.expect(most.value() - i - 1);
    if (i + 1 < most.value() && one_integer(in, results.back(), "the condition") == 0) break;
  }
  return loop.finish();
}

/// Runs along the first axis of the sequences.
List scan_forward(Call& in, const Graph& graph, const List& states, Exprs sequences) {
  const Size length = sequences[0].shape(0);
  List operands = states;
  for (Expr& x : sequences) {
    Shape shape = x.shape();
    shape[0] = length;
    x = expect_shape(x, shape, "a scan input");
    operands.emplace_back(zeros({shape.begin() + 1, shape.end()}, x.dtype()));
  }
  const LoopBody::Step step = [&](const List& now) { return in.run(graph, now); };
  if (!length.known() || length == 0 || length.value() > kMostUnrolled) {
    if (const std::optional<LoopBody> body = LoopBody::of(in, step, operands, states.size())) {
      Exprs all = exprs_of(states);
      all.insert(all.end(), sequences.begin(), sequences.end());
      const Exprs results = body->repeat(all);
      return {results.begin(), results.end()};
    }
  }
  in.held().insert(in.held().end(), sequences.begin(), sequences.end());
  Unrolling loop(in, states, std::span(graph.outputs).subspan(states.size()));
  for (Int t = 0; t < length.value(); ++t) {
    List now = loop.states();
    for (const Expr& x : sequences) now.emplace_back(x[{t}]);
    loop.add(step(now));
    loop.expect(length.value() - t - 1);
  }
  return loop.finish();
}

/// At opset 8, each sample of a batch is scanned on its own, and may be shorter than the others.
List scan_batch(Call& in, const Graph& graph, const List& states, const Exprs& sequences) {
  const Extents backward = list(in, "directions", sequences.size(), 0);
  require_channels(sequences[0]);
  const Size steps = sequences[0].shape(1);
  const Int batch = sequences[0].shape(0).value();
  const Shape lengths = in.has(0) ? in.sizes(0) : Shape(std::min(batch, kMostIterations), steps);
  if (batch == 0 || std::ssize(lengths) != batch)
    fail<ShapeError>("there are {} lengths for {} samples", lengths.size(), batch);
  std::vector<Exprs> results(graph.outputs.size());
  for (Int i = 0; i < batch; ++i) {
    if (provably_negative(lengths[i]) || provably_less(steps, lengths[i]))
      fail<ShapeError>("a length is {}, but there are {} steps", lengths[i], steps);
    List own;
    for (const Value& x : states) own.emplace_back(x.expr()[{i}]);
    Exprs items;
    for (const Expr& x : sequences) {
      const Expr part = x[{i, Range{0, lengths[i]}}];
      items.push_back(backward[items.size()] != 0 ? flip(part, 0) : part);
    }
    for (std::size_t k = 0; const Value& y : scan_forward(in, graph, own, items)) {
      results[k].push_back(k < states.size() ? y.expr() : pad_axis(y.expr(), 0, 0, steps));
      ++k;
    }
  }
  List outputs;
  for (const Exprs& samples : results) outputs.emplace_back(stack(samples));
  return outputs;
}

Outputs scan_operator(Call& in) {
  const auto graph = in.get<Subgraph>("body");
  const std::size_t first = in.opset() < 9 ? 1 : 0;
  const auto count = static_cast<std::size_t>(positive(in, "num_scan_inputs"));
  if (first + count > in.input_count() || first + count + graph->outputs.size() < in.input_count())
    fail<ModelError>("num_scan_inputs is {}, which does not suit its inputs and its body", count);
  List states;
  Exprs sequences;
  for (std::size_t i = first; i < in.input_count(); ++i) {
    if (i + count < in.input_count()) {
      states.push_back(in.value(i));
    } else {
      sequences.push_back(in[i]);
    }
  }
  if (in.opset() < 9) return scan_batch(in, *graph, states, sequences);

  // The axis of each scan input or output, and whether it runs backward.
  const auto layout = [&](const std::string& side, std::size_t size) {
    const std::string name = text("scan_{}_axes", side);
    return std::pair(!in.find<Extents>(name).value_or(Extents()).empty()
                         ? list(in, name, size, INT64_MIN)
                         : Extents(size),
                     list(in, text("scan_{}_directions", side), size, 0));
  };
  const auto [from, reads_backward] = layout("input", count);
  for (std::size_t k = 0; Expr & x : sequences) {
    x = moveaxis(x, to_axis(from[k], x.ndim()), 0);
    if (reads_backward[k++] != 0) x = flip(x, 0);
  }
  List results = scan_forward(in, *graph, states, sequences);
  const auto [to, writes_backward] = layout("output", results.size() - states.size());
  for (std::size_t k = 0; k < to.size(); ++k) {
    const Expr y = results[states.size() + k].expr();
    results[states.size() + k] =
        moveaxis(writes_backward[k] != 0 ? flip(y, 0) : y, 0, to_axis(to[k], y.ndim()));
  }
  return results;
}

}  // namespace

Operators loop_operators() {
  return {
      {"Loop", 1, "ss-", loop_operator},
      {"Scan", 8, "-", scan_operator},
  };
}

}  // namespace faltung::onnx
