// argmin, argmax and top-k. All element types become entries of an integer key and a position.
#include "ops/ranking.h"

#include <bit>

#include "gpu/kernels/kernels.h"
#include "gpu/kernels/reduce.h"

namespace faltung::gpu {
namespace {

constexpr Int kEntryWords = 2;
constexpr Int kLastKey = std::numeric_limits<Int>::max();

constexpr const char* kEntry = R"(
typedef struct { i64 key, position; } A;
FUNCTION A entry(i64 key, i64 position) {
  const A result = {key, position};
  return result;
}
FUNCTION bool precedes(A a, A b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}
FUNCTION A better(A a, A b) { return precedes(a, b) ? a : b; }
#define NEUTRAL entry(0x7fffffffffffffff, 0x7fffffffffffffff)
#define COMBINE better)";

/// Declares ENTRY(line, i) of the first operand, where the best value has the least key.
void declare_entries(Source& k, const Expr& x, const AroundAxis& n, bool largest, bool nan_first) {
  k.type("T", x.dtype());
  k.define(kEntry);
  // The bits of a magnitude sort as it does.
  const std::string bits = x.dtype() == DType::float32 ? "as_int(fabs(a))" : "as_long(fabs(a))";
  k.define(text("FUNCTION i64 key_of(T a, i64 flip, i64 nan_key) {{ return {}; }}",
                is_float(x.dtype())
                    ? text("a != a ? nan_key : (a < 0 ? -(i64){0} : {0}) ^ flip", bits)
                    : "a ^ flip"));
  k.define(R"(#define ENTRY(line, i) \
  entry(key_of(x[(line / inner * size + i) * inner + line % inner], flip, nan_key), i))");
  k.reads("x", Ref::operand(0));
  k.sizes({{"size", n.length}, {"inner", n.inner}});
  k.value("flip", largest ? ~Int{0} : 0);
  k.value("nan_key", nan_first ? ~kLastKey : kLastKey);
}

/// Stores the positions of the first `count` entries of each line, where lines have `pitch`.
void store_positions(CommandList& list, Ref entries, const AroundAxis& n, Int count, Int pitch) {
  const Extents strides = {n.inner * pitch * kEntryWords, kEntryWords, pitch * kEntryWords};
  store(list, {{n.outer, count, n.inner}, {{entries.at(1, DType::int64), DType::int64, strides}}},
        Ref::result());
}

/// One round of a bitonic sort: compares entries that lie `distance` apart, in runs of `run`.
void exchange(CommandList& list, Ref entries, Int lines, Int pitch, Int run, Int distance) {
  Source k(list, "sort");
  k.define(kEntry);
  k.writes("entries", entries, "A");
  k.sizes({{"run", run}, {"apart", distance}});
  k.add(R"(const Index i = 2 * column - (column & (apart - 1)), at = row * 2 * columns + i;
const A a = entries[at], b = entries[at + apart];
if (precedes(b, a) == ((i & run) == 0)) {
  entries[at] = b;
  entries[at + apart] = a;
})");
  k.for_each(pitch / 2, lines);
}

}  // namespace

void lower_arg_reduce(CommandList& list, const Node& node) {
  const ArgReduce& op = *as<ArgReduce>(node);
  const AroundAxis n = around_axis(extents(node.inputs[0]), op.axis);
  const Ref best = list.scratch(n.outer * n.inner * kEntryWords, DType::int64);
  const auto term = [&](Source& k) -> std::vector<std::string> {
    declare_entries(k, node.inputs[0], n, op.largest, true);
    return {"ENTRY(output, term)"};
  };
  reduce(list, {[](Source& k) { k.define(kEntry); }, kEntryWords * Int{sizeof(Int)}},
         {n.outer * n.inner, n.length, n.inner > 1, term}, best);
  store_positions(list, best, n, 1, 1);
}

void lower_top_k(CommandList& list, const Node& node) {
  const ArgTopK& op = *as<ArgTopK>(node);
  const AroundAxis n = around_axis(extents(node.inputs[0]), op.axis);
  const Int lines = n.outer * n.inner;
  const auto pitch = static_cast<Int>(std::bit_ceil<std::uint64_t>(n.length));
  const Ref entries = list.scratch(lines * pitch * kEntryWords, DType::int64);
  Source k(list, "enter");
  declare_entries(k, node.inputs[0], n, op.largest, op.largest);
  k.writes("entries", entries, "A");
  k.add("entries[row * columns + column] = column < size ? ENTRY(row, column) : NEUTRAL;");
  k.for_each(pitch, lines);
  for (Int run = 2; run <= pitch; run *= 2) {
    for (Int distance = run / 2; distance > 0; distance /= 2)
      exchange(list, entries, lines, pitch, run, distance);
  }
  store_positions(list, entries, n, op.k.value(), pitch);
}

}  // namespace faltung::gpu
