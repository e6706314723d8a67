#include "runtime/concat_alias.h"

#include <ranges>

#include "passes/fused.h"
#include "runtime/schedule.h"

namespace faltung {
namespace {

/// If x copies some columns of every row of its operand, the first of them.
std::optional<Int> first_column(const Expr& x) {
  const auto* region = as<Region>(x);
  if (region == nullptr || !region->code.empty() || x.ndim() < 2 || count(x) == 0) return {};
  const Expr& source = operand(x);
  if (source.ndim() == 0 || is_alias(source) || is_leaf(source)) return {};
  const Strided& load = region->loads[0];
  Extents whole = load.shape;
  whole.back() = source.shape(-1).value();
  const bool same_rows =
      product(whole) == count(source) && load.has_strides(compact_strides(whole));
  if (!same_rows || load.offset + load.shape.back() > whole.back()) return {};
  return load.offset;
}

class Aliases {
 public:
  Aliases(const Exprs& order, const Exprs& outputs, const Device& device) : device_(device) {
    for (const Expr& x : outputs) results_.insert(&storage_of(x).node());
    for (const Expr& x : order) {
      for (std::size_t i = 0; i < x.node().inputs.size(); ++i)
        readers_[&operand(x, i).node()].emplace_back(&x.node(), i);
    }
  }

  void add_slice(const Expr& x) {
    const std::optional<Int> first = first_column(x);
    if (!first || results_.contains(&x.node()) || !is_read_pitched(x)) return;
    // As a part of a concatenation it must be copied anyway, and may as well be copied there.
    const auto is_concat = [](const Reader& reader) {
      return as<Concat>(*reader.first) != nullptr;
    };
    if (std::ranges::any_of(readers_.at(&x.node()), is_concat)) return;
    all.emplace(&x.node(), {operand(x), *first * item_size(x.dtype()), pitch_of(operand(x)), true});
  }

  void add_parts(const Expr& whole, int axis) {
    const AroundAxis n = around_axis(extents(whole), axis);
    const ConcatAlias* outer = all.find(&whole.node());
    const bool in_runs = n.outer == 1 && (outer == nullptr || outer->pitch == 0);
    if (!in_runs && axis != whole.ndim() - 1) return;
    const Int pitch = in_runs ? 0 : pitch_of(whole);
    NodeMap<int> uses;
    for (const Expr& part : whole.node().inputs) ++uses[&part.node()];
    Int offset = 0;
    for (const Expr& part : whole.node().inputs) {
      const Node* node = &part.node();
      const bool is_free = count(part) > 0 && !is_leaf(part) && !is_alias(part) &&
                           !results_.contains(node) && uses.at(node) == 1;
      if (is_free && (in_runs || (device_.writes_pitched(*node) && is_read_pitched(part))))
        all.emplace(node, {whole, offset, pitch});
      offset += bytes(part) / n.outer;
    }
  }

  NodeMap<ConcatAlias> all;

 private:
  /// A node, and which of its operands.
  using Reader = std::pair<const Node*, std::size_t>;

  bool is_read_pitched(const Expr& x) const {
    return std::ranges::all_of(readers_.at(&x.node()), [&](const Reader& reader) {
      return device_.reads_pitched(*reader.first, reader.second);
    });
  }

  /// The elements from one of its rows to the next.
  Int pitch_of(const Expr& x) const {
    const ConcatAlias* alias = all.find(&x.node());
    return std::max(alias != nullptr ? alias->pitch : 0, x.shape(-1).value());
  }

  const Device& device_;
  NodeSet results_;
  NodeMap<std::vector<Reader>> readers_;
};

}  // namespace

NodeMap<ConcatAlias> alias_in_concats(const Exprs& order, const Exprs& outputs,
                                      const Device& device) {
  const auto joins_or_splits = [](const Expr& x) { return as<Concat>(x) || first_column(x); };
  if (std::ranges::none_of(order, joins_or_splits)) return {};
  Aliases aliases(order, outputs, device);
  // A value's pitch is that of the outermost whole, so that one is placed first.
  for (const Expr& x : order | std::views::reverse) {
    if (const auto* op = as<Concat>(x); op != nullptr && count(x) > 0)
      aliases.add_parts(x, op->axis);
  }
  for (const Expr& x : order) aliases.add_slice(x);
  return std::move(aliases.all);
}

}  // namespace faltung
