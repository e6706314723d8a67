// Rematerialisation. A gradient reads a norm's input, its output, and its activation's output long
// after they were computed. Only the first need be kept, since the others follow from it in a few
// operations. A mask that follows from nothing that is kept, such as a dropout's, is kept as bits.
#include <ranges>

#include "ops/map.h"
#include "ops/movement.h"
#include "passes/bit_ops.h"
#include "passes/passes.h"

namespace faltung {
namespace {

// Smaller values take no memory to speak of.
constexpr Int kFewestElements = (1 << 16) + 1;
// A batch norm, a GELU and its derivative fit, and take about as long as a trip to memory.
constexpr std::size_t kMostRepeated = 16;
// A value is kept for long if so many products lie between it and a reader.
constexpr int kLongWait = 2;

struct Value {
  /// The most products on any path to it.
  int level = 0;
  /// If it is an elementwise function of one other value and of broadcasts: that source, and the
  /// nodes that compute it from there.
  const Node* source = nullptr;
  std::vector<const Node*> recipe{};
  /// The highest level at which it is needed, and at which it is read without first going through
  /// another function of the same source.
  int last_need = 0, last_read = 0;
  /// Whether it is kept for long, whatever becomes of the functions of it.
  bool is_kept = false;
};

Value value_of(const Expr& x, const NodeMap<Value>& values) {
  Value value;
  for (const Expr& in : x.node().inputs)
    value.level = std::max(value.level, values.at(&in.node()).level);
  if (!is_elementwise(x)) {
    const bool is_product = x.node().op->flops(x.node()) > 0 && x.node().inputs.size() > 1;
    return {value.level + (is_product ? 1 : 0)};
  }
  if (count(x) < kFewestElements) return value;
  value.recipe = {&x.node()};
  for (const Expr& in : x.node().inputs) {
    if (as<Broadcast>(in)) continue;
    const Value& other = values.at(&in.node());
    const Node* source = other.source != nullptr ? other.source : &in.node();
    if (value.source != nullptr && value.source != source) return {value.level};
    value.source = source;
    for (const Node* step : other.recipe) {
      if (!contains(value.recipe, step)) value.recipe.push_back(step);
    }
  }
  return value.source != nullptr && value.recipe.size() <= kMostRepeated ? value
                                                                         : Value{value.level};
}

NodeMap<Value> values_of(const Exprs& order) {
  NodeMap<Value> values(order.size());
  for (const Expr& x : order) values.emplace(&x.node(), value_of(x, values));

  for (const Expr& x : order | std::views::reverse) {
    const Value& value = values.at(&x.node());
    const bool is_read_late = value.last_read >= value.level + kLongWait;
    if (is_read_late) values[&x.node()].is_kept = true;
    // A norm's gradient reads x - mean, which would never be stored in place of x.
    if (is_read_late && value.recipe.size() == 1 && is_map(x, Scalar::subtract))
      values[value.source].is_kept = true;
    const bool passes_on = value.source != nullptr || as<Reshape>(x);
    for (const Expr& in : x.node().inputs) {
      Value& read = values[&in.node()];
      read.last_need = std::max(read.last_need, passes_on ? value.last_need : value.level);
      if (value.source == nullptr)
        read.last_read = std::max(read.last_read, passes_on ? value.last_read : value.level);
    }
  }

  return values;
}

}  // namespace

Exprs pack_masks(const Exprs& outputs, const PassContext& context) {
  const Exprs order = topological_order(outputs);
  const auto is_large_choice = [](const Expr& x) {
    return as<Where>(x) && is_elementwise(operand(x)) && count(x) >= kFewestElements;
  };
  if (context.compiles_regions || std::ranges::none_of(order, is_large_choice)) return outputs;
  const NodeMap<Value> values = values_of(order);
  return transform(outputs, [&](const Expr& x, Exprs in) {
    if (is_large_choice(x)) {
      const Value& mask = values.at(&operand(x).node());
      if (values.at(&x.node()).level >= mask.level + kLongWait &&
          (mask.source == nullptr || !values.at(mask.source).is_kept) &&
          context.trace.allow("pack_mask", x.name()))
        in[0] = make(UnpackBits{extents(x)}, {make(PackBits{}, {in[0]})});
    }
    return with_inputs(x, std::move(in));
  });
}

NodeSet values_to_repeat(const Exprs& order, const Exprs& outputs, const PassContext& context) {
  NodeSet repeated;
  if (context.compiles_regions) return repeated;
  const NodeMap<Value> values = values_of(order);
  NodeSet results;
  for (const Expr& x : outputs) results.insert(&x.node());
  for (const Expr& x : order) {
    const Value& value = values.at(&x.node());
    if (value.source != nullptr && values.at(value.source).is_kept &&
        value.last_need >= value.level + kLongWait && !results.contains(&x.node()) &&
        context.trace.allow("rematerialize", x.name()))
      repeated.insert(&x.node());
  }
  return repeated;
}

}  // namespace faltung
