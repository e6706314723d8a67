#include "functions/loop.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>

#include "graph/walk.h"
#include "ops/movement.h"

namespace faltung {
namespace {

void append(Exprs& to, Operands more) { to.insert(to.end(), more.begin(), more.end()); }

std::vector<Shape> result_shapes(const Loop& op, Operands in) {
  std::vector<Shape> shapes;
  for (const Expr& y : (*op.body)(op.body_inputs(in))) {
    Shape& shape = shapes.emplace_back(y.shape());
    if (shapes.size() > op.states) shape.insert(shape.begin(), op.length(in));
  }
  return shapes;
}

Exprs parts_of(const Expr& flat, const std::vector<Shape>& shapes) {
  Exprs parts;
  Size first = 0;
  for (const Shape& shape : shapes) {
    parts.push_back(make(Part{first, shape}, {flat}));
    first = first + element_count(shape);
  }
  return parts;
}

Exprs floats_of(Operands values) {
  Exprs result;
  std::ranges::copy_if(values, std::back_inserter(result), is_float, &Expr::dtype);
  return result;
}

/// The states with which each iteration starts.
Exprs history(const Loop& op, const Exprs& in) {
  Loop recording = op;
  recording.body = std::make_shared<Loop::Body>([op](Operands operands) {
    Exprs results = (*op.body)(operands);
    results.resize(op.states);
    append(results, operands.first(op.states));
    return results;
  });
  const Exprs results = recording(in);
  return {results.begin() + static_cast<Int>(op.states), results.end()};
}

}  // namespace

Exprs Loop::operator()(const Exprs& in) const {
  return parts_of(make(*this, in), result_shapes(*this, in));
}

Exprs Loop::body_inputs(Operands in) const {
  Exprs inputs;
  for (std::size_t i = 0; i < in.size(); ++i) {
    const bool is_sequence = i >= states && i < states + sequences;
    const Shape& shape = in[i].shape();
    inputs.push_back(
        input("", {shape.begin() + (is_sequence ? 1 : 0), shape.end()}, in[i].dtype()));
  }
  return inputs;
}

Type Loop::infer(Operands in) const {
  Size total = 0;
  for (const Shape& shape : result_shapes(*this, in)) total = total + element_count(shape);
  return {in[0].dtype(), {total}};
}

// A loop in the other direction, each iteration of which computes one step again and then its vjp.
//   states:    the gradients of the states, and the sums of those of the shared values
//   sequences: the gradients of the outputs, the states of each iteration, and the sequences
//   outputs:   the gradients of the sequences
Exprs Loop::gradient(const Expr& y, const Expr& g) const {
  const Exprs& in = y.node().inputs;
  const Exprs given = parts_of(g, result_shapes(*this, in));
  const std::size_t outputs = given.size() - states;
  Exprs operands(given.begin(), given.begin() + static_cast<Int>(states));
  for (const Expr& x : floats_of(Operands(in).subspan(states + sequences)))
    operands.push_back(zeros_like(x));
  const std::size_t carried = operands.size();
  append(operands, Operands(given).subspan(states));
  append(operands, history(*this, in));
  append(operands, Operands(in).subspan(states));

  const auto step_back = [op = *this, carried, outputs](Operands now) {
    const Operands forward = now.subspan(carried + outputs);
    Exprs cotangents;
    append(cotangents, now.first(op.states));
    append(cotangents, now.subspan(carried, outputs));
    const Exprs parts = vjp((*op.body)(forward), floats_of(forward), cotangents);
    const std::size_t of_shared = parts.size() - (carried - op.states);
    Exprs results;
    append(results, Operands(parts).first(op.states));
    for (std::size_t i = of_shared; i < parts.size(); ++i)
      results.push_back(now[results.size()] + parts[i]);
    append(results, Operands(parts).subspan(op.states, of_shared - op.states));
    return results;
  };
  const Loop backward{std::make_shared<Body>(step_back), carried, outputs + states + sequences,
                      !reverse};
  Exprs results = backward(operands);
  // Back into the order of the operands.
  std::rotate(results.begin() + static_cast<Int>(states),
              results.begin() + static_cast<Int>(carried), results.end());
  Exprs parts;
  auto next = results.begin();
  for (const Expr& x : in) parts.push_back(is_float(x.dtype()) ? *next++ : Expr());
  return parts;
}

Expr Loop::expand(Operands in) const {
  const Exprs inputs = body_inputs(in);
  const Exprs outputs = (*body)(inputs);
  const Int steps = length(in).value();
  Exprs now(in.begin(), in.end());
  Exprs parts(states + (outputs.size() - states) * steps);
  for (Int i = 0; i < steps; ++i) {
    const Int t = reverse ? steps - 1 - i : i;
    for (std::size_t k = states; k < states + sequences; ++k) now[k] = in[k][{t}];
    const Exprs results = replace(outputs, inputs, now);
    std::copy_n(results.begin(), states, now.begin());
    for (std::size_t k = states; k < results.size(); ++k)
      parts[states + (k - states) * steps + t] = results[k];
  }
  std::copy_n(now.begin(), states, parts.begin());
  for (Expr& part : parts) part = part.reshape({element_count(part.shape())});
  return concat(parts);
}

double Loop::flops(const Node& node) const {
  double each = 0;
  for (const Expr& x : topological_order((*body)(body_inputs(node.inputs))))
    each += x.node().op->flops(x.node());
  return each * static_cast<double>(length(node.inputs).value());
}

}  // namespace faltung
