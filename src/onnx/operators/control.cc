// Branches, loops and sequences. None enters the graph: one branch is taken, and loops unroll.
#include <faltung/array.h>

#include <algorithm>

#include "graph/element_types.h"
#include "onnx/constants.h"
#include "onnx/limits.h"
#include "onnx/operators.h"

namespace faltung::onnx {
namespace {

using Sequence = Value::Sequence;

Int one_integer(Call& in, const Value& x, std::string_view what) {
  if (is_float(x.dtype()) || element_count(x.shape()) != 1) {
    fail<ShapeError>("{} is {}, but must be one integer or bool", what, x.expr());
  }
  return in.evaluate(x.expr()).astype(DType::int64).values<Int>()[0];
}

Outputs branch(Call& in) {
  const auto yes = in.get<Subgraph>("then_branch");
  const auto no = in.get<Subgraph>("else_branch");
  return in.run(one_integer(in, in.value(0), "the condition") != 0 ? *yes : *no, {});
}

/// Keeps a counter from growing into a chain that each iteration would have to compute again.
Value settled(const Value& x) {
  if (x.sequence() != nullptr || x.host() != nullptr || !is_computed(x.dtype()) ||
      !HostArray::suits(DType::int64, x.shape())) {
    return x;
  }
  const Tensor value = constant_value(x.expr());
  return value ? Value::constant(value) : x;
}

/// A scan output of a loop that never ran.
Expr no_rows(const Declaration& row) {
  Shape shape = {0};
  for (const Size& size : row.shape.value_or(Shape())) shape.push_back(size.known() ? size : 0);
  return zeros(shape, element_type(row.element_type));
}

Outputs loop(Call& in) {
  const auto body = in.get<Subgraph>("body");
  // The carried values, and then the scan outputs of each iteration.
  std::vector<Value>& state = in.held();
  for (std::size_t i = 2; i < in.input_count(); ++i) state.push_back(in.any(i));
  const std::size_t carried = state.size();
  if (body->outputs.size() <= carried) {
    fail<ModelError>("its body has {} outputs, but needs {}", body->outputs.size(), carried + 1);
  }
  const Int trips = in.has(0) ? one_integer(in, in.value(0), "the trip count") : INT64_MAX;
  bool going = !in.has(1) || one_integer(in, in.value(1), "the condition") != 0;
  // Without a condition to start from, the body's decides nothing.
  Value condition = HostArray{DType::boolean, {}, {1}};
  if (in.has(1)) condition = HostArray{DType::boolean, to_extents(in.value(1).shape()), {1}};

  for (Int i = 0; i < trips && going; ++i) {
    if (i == kMostIterations || (trips > kMostIterations && !in.has(1))) {
      fail<ModelError>("it runs more than {} times", kMostIterations);
    }
    std::vector<Value> inputs = {HostArray{DType::int64, {}, {i}}, condition};
    inputs.insert(inputs.end(), state.begin(), state.begin() + carried);
    const std::vector<Value> results = in.run(*body, inputs);
    const auto scans = results.begin() + 1 + carried;
    std::transform(results.begin() + 1, scans, state.begin(), settled);
    state.insert(state.end(), scans, results.end());
    if (in.has(1) && i + 1 < trips) going = one_integer(in, results[0], "the condition") != 0;
  }

  std::vector<Value> outputs(state.begin(), state.begin() + carried);
  const std::size_t scans = body->outputs.size() - 1 - carried;
  for (std::size_t k = 0; k < scans; ++k) {
    std::vector<Expr> rows;
    for (std::size_t i = carried + k; i < state.size(); i += scans) rows.push_back(state[i].expr());
    outputs.emplace_back(rows.empty() ? no_rows(body->outputs[1 + carried + k]) : stack(rows));
  }
  return outputs;
}

void check_length(Int length) {
  if (length <= kMostIterations) return;
  fail<ModelError>("the sequence would have {} elements, more than {}", length, kMostIterations);
}

void put(Sequence& elements, Int at, const Value& x) {
  check_length(std::ssize(elements) + 1);
  if (!elements.empty() && x.dtype() != elements[0].dtype()) {
    fail<ModelError>("a sequence cannot hold both {} and {}", elements[0].dtype(), x.dtype());
  }
  elements.insert(elements.begin() + at, x);
}

const Sequence& sequence_input(Call& in) {
  const Sequence* sequence = in.any(0).sequence();
  if (sequence == nullptr) fail<ModelError>("input 0 is {}, not a sequence", in[0]);
  return *sequence;
}

/// Input `i` as a position from 0 to `last`.
Int position(Call& in, std::size_t i, Int length, Int last) {
  const Int given = one_integer(in, in.value(i), "the position");
  if (given < -length || given > last) {
    fail<ShapeError>("position {} is out of range for a sequence of {}", given, length);
  }
  return given < 0 ? given + length : given;
}

Value empty_sequence(Call& in) {
  element_type(in.integer("dtype", 1));
  return Value::of_sequence({});
}

Value construct(Call& in) {
  Sequence elements;
  for (std::size_t i = 0; i < in.input_count(); ++i)
    put(elements, std::ssize(elements), in.value(i));
  return Value::of_sequence(std::move(elements));
}

Value element_at(Call& in) {
  const Sequence& elements = sequence_input(in);
  return elements[position(in, 1, std::ssize(elements), std::ssize(elements) - 1)];
}

Value insert(Call& in) {
  Sequence elements = sequence_input(in);
  const Int length = std::ssize(elements);
  // Each insertion copies the sequence. At this rate, the longest one counts as 100,000 nodes.
  in.unroll(length / 500);
  put(elements, in.has(2) ? position(in, 2, length, length) : length, in.value(1));
  return Value::of_sequence(std::move(elements));
}

Value split_to_sequence(Call& in) {
  const Expr x = in[0];
  const int axis = to_axis(in.integer("axis", 0), x.ndim());
  const Size& total = x.shape(axis);
  const bool keep_axis = in.flag("keepdims", true) || in.has(1);
  Shape lengths = in.has(1) ? in.sizes(1) : Shape{1};
  if (!in.has(1) || in.value(1).ndim() == 0) {
    const Size each = lengths[0];
    if (each.known() && each.value() < 1) fail<ShapeError>("parts cannot be {} long", each);
    const Int parts = one_integer(in, full({}, -floor_divide(-total, each)), "the length");
    check_length(parts);
    lengths.assign(parts, each);
    if (parts > 0) lengths.back() = total - each * (parts - 1);
  }
  check_length(std::ssize(lengths));
  in.unroll(std::ssize(lengths));
  Sequence elements;
  Size start = 0;
  for (const Size& length : lengths) {
    if (length.known() && length.value() < 0) fail<ShapeError>("parts cannot be {} long", length);
    std::vector<Index> part(x.ndim(), Range{});
    part[axis] = keep_axis ? Index(Range{start, start + length}) : Index(start);
    elements.emplace_back(x[part]);
    start = start + length;
  }
  if ((start - total).known() && start != total) {
    fail<ShapeError>("the parts {} do not add up to axis {} of {}", lengths, axis, x);
  }
  return Value::of_sequence(std::move(elements));
}

}  // namespace

Operators control_operators() {
  return {
      {"If", 1, "s", branch},
      {"Loop", 1, "ss-", loop},
      {"SequenceEmpty", 11, "-", empty_sequence},
      {"SequenceConstruct", 11, "o", construct},
      {"SequenceAt", 11, "os", element_at},
      {"SequenceInsert", 11, "oos", insert},
      {"SplitToSequence", 11, "os", split_to_sequence},
  };
}

}  // namespace faltung::onnx
