// Rules that remove or merge data movement.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/resize.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "passes/fused.h"
#include "passes/rules.h"

namespace faltung::rules {

const Expr& before_broadcast(const Expr& x) { return as<Broadcast>(x) ? operand(x) : x; }

Expr before_batch_reshape(const Expr& x, const Facts& facts) {
  if (!as<Reshape>(x) || x.ndim() == 0) return x;
  const Expr& source = operand(x);
  const auto* fused = as<WithEpilogue>(source);
  const bool multiplies =
      (fused != nullptr ? as<Matmul>(*fused->product) : as<Matmul>(source)) != nullptr;
  return multiplies && source.shape(-1) == x.shape(-1) && facts.read_once(source) ? source : x;
}

bool varies_only_along(const Expr& x, int axis) {
  const Expr& source = before_broadcast(x);
  return elements(source) == source.shape(axis);
}

bool enlarges(const Expr& x) {
  return as<Resample>(x) && provably_less(elements(operand(x)), elements(x));
}

Expr drop_idle_move(const Expr& x, const Facts& /*facts*/) {
  const auto forward = [](const auto* op) {
    return op != nullptr && std::ranges::all_of(op->step, [](Int step) { return step > 0; });
  };
  const bool keeps_order =
      as<Reshape>(x) || as<Broadcast>(x) || forward(as<Slice>(x)) || forward(as<Pad>(x));
  return keeps_order && operand(x).shape() == x.shape() ? operand(x) : Expr();
}

// The gradients of a kernel's several results are padded and added into one flat array, from which
// its gradient rule takes them out again.
Expr part_of_padding(const Expr& x, const Facts& /*facts*/) {
  const auto* part = as<Part>(x);
  if (part == nullptr) return {};
  const Expr& flat = operand(x);
  if (is_map(flat, Scalar::add))
    return with_inputs(x, {operand(flat, 0)}) + with_inputs(x, {operand(flat, 1)});
  const auto* pad = as<Pad>(flat);
  if (pad == nullptr || pad->step != Extents{1}) return {};
  const Int shift = (part->first - pad->start[0]).value();
  if (shift == 0 && count(x) == count(operand(flat))) return operand(flat).reshape(x.shape());
  const bool apart = shift >= count(operand(flat)) || shift + count(x) <= 0;
  return apart ? broadcast_to(operand(flat, 1), x.shape()) : Expr();
}

// A composite with several results joins them in its expansion.
Expr part_of_concat(const Expr& x, const Facts& /*facts*/) {
  if (!as<Part>(x) || !as<Concat>(operand(x)) || operand(x).ndim() != 1) return {};
  Size first = 0;
  for (const Expr& piece : operand(x).node().inputs) {
    if (first == as<Part>(x)->first && elements(piece) == elements(x))
      return piece.reshape(x.shape());
    first = first + elements(piece);
  }
  return {};
}

Expr merge_reshapes(const Expr& x, const Facts& /*facts*/) {
  if (!as<Reshape>(x)) return {};
  const Expr& inner = operand(x);
  if (as<Reshape>(inner)) return operand(inner).reshape(x.shape());
  // One value repeated has any shape.
  if (as<Broadcast>(inner) && elements(operand(inner)) == 1) {
    return broadcast_to(operand(inner).reshape({}), x.shape());
  }
  return {};
}

Expr merge_transposes(const Expr& x, const Facts& /*facts*/) {
  const auto* outer = as<Transpose>(x);
  const auto* inner = outer != nullptr ? as<Transpose>(operand(x)) : nullptr;
  if (inner == nullptr) return {};
  return operand(operand(x)).transpose(permuted(inner->order, outer->order));
}

Expr merge_broadcasts(const Expr& x, const Facts& /*facts*/) {
  if (!as<Broadcast>(x) || !as<Broadcast>(operand(x))) return {};
  return broadcast_to(operand(operand(x)), x.shape());
}

Expr transpose_to_reshape(const Expr& x, const Facts& /*facts*/) {
  const auto* op = as<Transpose>(x);
  if (op == nullptr) return {};
  Axes moved = op->order;
  std::erase_if(moved, [&](int axis) { return operand(x).shape(axis) == 1; });
  return std::ranges::is_sorted(moved) ? operand(x).reshape(x.shape()) : Expr();
}

Expr transpose_before_broadcast(const Expr& x, const Facts& /*facts*/) {
  const auto* op = as<Transpose>(x);
  if (op == nullptr || !as<Broadcast>(operand(x))) return {};
  return broadcast_to(operand(operand(x)).transpose(op->order), x.shape());
}

Expr transpose_into_matmul(const Expr& x, const Facts& facts) {
  const auto* outer = as<Transpose>(x);
  const auto* op = as<Matmul>(outer != nullptr ? operand(x) : x);
  if (op == nullptr) return {};
  Axes swap_last = axis_range(0, x.ndim());
  std::swap(swap_last[x.ndim() - 2], swap_last[x.ndim() - 1]);
  if (outer != nullptr) {
    // As in the gradient of a dense layer's weights. A fixed b stays second, where it is packed
    // once.
    const Expr& product = operand(x);
    if (outer->order != swap_last || !facts.read_once(product) || facts.fixed(operand(product, 1)))
      return {};
    return make(Matmul{!op->transpose_b, !op->transpose_a, op->broadcasts},
                {operand(product, 1), operand(product, 0)});
  }
  Matmul merged = *op;
  Exprs inputs = x.node().inputs;
  for (const std::size_t i : {0, 1}) {
    const auto* transpose = as<Transpose>(inputs[i]);
    if (transpose == nullptr || transpose->order != swap_last) continue;
    bool& flag = i == 0 ? merged.transpose_a : merged.transpose_b;
    flag = !flag;
    inputs[i] = operand(operand(x, i));
  }
  return std::ranges::equal(inputs, x.node().inputs, &Expr::is) ? Expr() : make(merged, inputs);
}

Expr broadcast_into_matmul(const Expr& x, const Facts& /*facts*/) {
  const auto* op = as<Matmul>(x);
  if (op == nullptr) return {};
  for (const std::size_t i : {0, 1}) {
    const auto* repeat = as<Broadcast>(operand(x, i));
    if (repeat == nullptr || std::ranges::max(repeat->axes) >= x.ndim() - 2) continue;
    Exprs inputs = x.node().inputs;
    inputs[i] = operand(operand(x, i));
    return broadcast_to(make(Matmul{op->transpose_a, op->transpose_b, true}, inputs), x.shape());
  }
  return {};
}

// Neighbouring slices of one value that are concatenated again.
Expr join_slices(const Expr& x, const Facts& /*facts*/) {
  const auto* op = as<Concat>(x);
  if (op == nullptr) return {};
  const int axis = op->axis;
  Exprs parts;
  for (const Expr& part : x.node().inputs) {
    const Slice* last = parts.empty() ? nullptr : as<Slice>(parts.back());
    const Slice* next = as<Slice>(part);
    if (last == nullptr || next == nullptr || !operand(part).is(operand(parts.back()))) {
      parts.push_back(part);
      continue;
    }
    Slice joined = *last;
    Shape end = joined.start;
    end[axis] = end[axis] + joined.shape[axis] * joined.step[axis];
    if (next->start != end || next->step != joined.step) {
      parts.push_back(part);
      continue;
    }
    joined.shape[axis] = joined.shape[axis] + next->shape[axis];
    parts.back() = make(joined, {operand(part)});
  }
  if (parts.size() == x.node().inputs.size()) return {};
  return parts.size() > 1 ? make(*op, parts) : parts[0];
}

// But not to the last axis, which is resampled an element at a time.
Expr transpose_before_enlarging(const Expr& x, const Facts& facts) {
  const auto* op = as<Transpose>(x);
  if (op == nullptr || !enlarges(operand(x)) || !facts.read_once(operand(x))) return {};
  const int axis = moved(as<Resample>(operand(x))->axis, op->order);
  if (axis == x.ndim() - 1) return {};
  Exprs in = operand(x).node().inputs;
  in[0] = in[0].transpose(op->order);
  const NameScope scope(operand(x).name());
  return make(Resample{axis}, in);
}

}  // namespace faltung::rules
