// Sequences, which are lists of separate values, and never enter the graph.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <algorithm>

#include "functions/promote.h"
#include "onnx/limits.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

using Sequence = Value::Sequence;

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
  if (in.any(0).is_nothing()) fail<ModelError>("input 0 is an empty optional, not a sequence");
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
  const Sequence& old = sequence_input(in);
  const Int length = std::ssize(old);
  Sequence elements;
  elements.reserve(length + 1);
  elements.assign(old.begin(), old.end());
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

Value erase(Call& in) {
  Sequence elements = sequence_input(in);
  const Int length = std::ssize(elements);
  if (length == 0) fail<ShapeError>("the sequence is empty");
  in.unroll(length / 500);
  elements.erase(elements.begin() + (in.has(1) ? position(in, 1, length, length - 1) : length - 1));
  return Value::of_sequence(std::move(elements));
}

HostArray length_of(Call& in) { return {DType::int64, {}, {sequence_input(in).size()}}; }

Expr concat_from_sequence(Call& in) {
  std::vector<Expr> parts;
  for (const Value& each : sequence_input(in)) parts.push_back(each.expr());
  if (parts.empty()) fail<ShapeError>("the sequence is empty");
  in.unroll(std::ssize(parts) / 16);
  const bool stacks = in.flag("new_axis");
  const int axis = to_axis(in.get<Int>("axis"), parts[0].ndim() + (stacks ? 1 : 0));
  return stacks ? stack(parts, axis) : concat(parts, axis);
}

Outputs sequence_map(Call& in) {
  const auto body = in.get<Subgraph>("body");
  const std::size_t length = sequence_input(in).size();
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < in.input_count(); ++i) inputs.push_back(in.any(i));
  std::vector<Value>& results = in.held();
  for (std::size_t k = 0; k < length; ++k) {
    std::vector<Value> items = inputs;
    for (Value& item : items) {
      if (item.sequence() == nullptr) continue;
      if (item.sequence()->size() != length)
        fail<ShapeError>("the sequences have different lengths");
      item = Value((*item.sequence())[k]);
    }
    std::ranges::copy(in.run(*body, items), std::back_inserter(results));
  }
  std::vector<Sequence> outputs(body->outputs.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].sequence() != nullptr) fail<ModelError>("its body gives a sequence");
    outputs[i % outputs.size()].push_back(results[i]);
  }
  std::vector<Value> sequences;
  std::ranges::transform(outputs, std::back_inserter(sequences), Value::of_sequence);
  return sequences;
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", 11, "o", concat_from_sequence},
      {"SequenceAt", 11, "os", element_at},
      {"SequenceConstruct", 11, "o", construct},
      {"SequenceEmpty", 11, "-", empty_sequence},
      {"SequenceErase", 11, "os", erase},
      {"SequenceInsert", 11, "oos", insert},
      {"SequenceLength", 11, "-", length_of},
      {"SequenceMap", 17, "-", sequence_map},
      {"SplitToSequence", 11, "os", split_to_sequence},
  };
}

}  // namespace faltung::onnx
