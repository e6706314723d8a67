#include "gpu/kernels/reduce.h"

#include <bit>

#include "gpu/kernels/scalars.h"

namespace faltung::gpu {
namespace {

// The most terms that one lane adds in a row. Longer sums are shared out among work-groups.
constexpr Int kChain = 64;
// With fewer terms than this for each lane, the tree costs more than the lanes gain.
constexpr Int kLeastChain = 8;
// The fewest adjacent outputs that fill a sector of memory.
constexpr Int kSector = 8;
// About as many items as the largest GPUs run at once.
constexpr Int kBusyItems = 1 << 18;
// A lane waits for memory once for so many terms.
constexpr Int kLoadsInFlight = 8;

// A work-group has kGroupSize lanes however many items it has, so its size changes no bit.
constexpr const char* kLanes = R"(
#define EACH_RESULT UNROLL(RESULTS) for (int r = 0; r < RESULTS; ++r)
LOCAL A partial[RESULTS][LANES];
for (int i = LOCAL_X; i < LANES; i += LOCAL_WIDTH) {
  const int slot = across ? i % abreast : i / depth, lane = across ? i / abreast : i % depth;
  const Index output = column * abreast + slot;
  const Index end = output < outputs && row < rows ? min(length, (row + 1) * span) : 0;
  A total[RESULTS];
  EACH_RESULT total[r] = NEUTRAL;
  UNROLL(TURNS) for (Index term = min(row, rows) * span + lane; term < end; term += depth) {)";

constexpr const char* kTree = R"(
  }
  EACH_RESULT partial[r][lane * abreast + slot] = total[r];
}
BARRIER;
for (int middle = LANES / 2; middle >= abreast; middle /= 2) {
  for (int i = LOCAL_X; i < middle; i += LOCAL_WIDTH)
    EACH_RESULT partial[r][i] = COMBINE(partial[r][i], partial[r][i + middle]);
  BARRIER;
}
for (int i = LOCAL_X; i < abreast; i += LOCAL_WIDTH) {
  const Index output = column * abreast + i;
  if (output < outputs && row < rows)
    EACH_RESULT y[(row * RESULTS + r) * outputs + output] = partial[r][i];
})";

Int power_of_two(Int least) { return static_cast<Int>(std::bit_ceil<std::uint64_t>(least)); }

/// A work-group has `abreast` outputs with `depth` lanes for each, and a lane adds `chain` terms.
struct Lanes {
  Int abreast, depth, chain;
};

Lanes lanes_for(const Reduction& reduction, const Target& target) {
  const Int terms = reduction.outputs * reduction.length;
  // A small sum waits for memory rather than fills it, so more lanes end it sooner.
  const Int widest = target.has_warps && terms < kBusyItems * kLeastChain ? kSector : kWarp;
  const Int least_abreast =
      reduction.across ? std::min(widest, power_of_two(reduction.outputs)) : 1;
  const Int depth =
      std::min(power_of_two(reduction.length / kLeastChain), kGroupSize / least_abreast);
  if (!target.has_warps || reduction.length <= depth * kChain)
    return {kGroupSize / depth, depth, kChain};
  // It takes a second pass anyway, so the first has as many lanes as keep the GPU busy.
  const Int chain = round_up(ceil_div(terms, kBusyItems), kLeastChain);
  return {kGroupSize / depth, depth, std::clamp(chain, kLeastChain, kChain)};
}

Tensor neutral_of(Scalar op, DType dtype) {
  return with_number(dtype, [&]<class T>(T) { return Tensor::from<T>({neutral<T>(op)}, {}); });
}

}  // namespace

Combiner Combiner::of(Scalar op, DType dtype) {
  const auto define = [=](Source& k) {
    k.type("A", dtype);
    k.value("neutral", neutral_of(op, dtype));
    k.define(text("#define NEUTRAL neutral\n#define COMBINE {}", scalar_function(k, op, dtype)));
  };
  return {define, item_size(dtype)};
}

void reduce(CommandList& list, const Combiner& combiner, const Reduction& reduction, Ref to) {
  const auto& [outputs, length, across, term, results] = reduction;
  const auto [abreast, depth, chain] = lanes_for(reduction, list.target);
  const Int parts = std::max<Int>(ceil_div(length, depth * chain), 1);
  const Int part_bytes = results * outputs * combiner.item_bytes;
  const Ref partials = parts > 1 ? list.scratch(parts * part_bytes, DType::uint8) : to;

  Source k(list, "reduce");
  const Int turns = list.target.has_warps ? std::max<Int>(kLoadsInFlight / results, 1) : 1;
  k.define(text("enum {{ LANES = {}, RESULTS = {}, TURNS = {} }};", kGroupSize, results, turns));
  combiner.define(k);
  k.writes("y", partials, "A");
  k.sizes({{"outputs", outputs},
           {"length", length},
           {"across", across ? 1 : 0},
           {"abreast", abreast},
           {"depth", depth},
           {"span", depth * chain}});
  k.add(kLanes);
  const std::vector<std::string> values = term(k);
  for (Int r = 0; r < results; ++r)
    k.add(text("total[{0}] = COMBINE(total[{0}], {1});", r, values[r]));
  k.add(kTree);
  k.for_each_group(ceil_div(outputs, abreast), parts);
  if (parts == 1) return;

  const auto partial = [&](Source& next) -> std::vector<std::string> {
    next.reads("x", partials, "A");
    return {"x[term * outputs + output]"};
  };
  reduce(list, combiner, {results * outputs, parts, true, partial}, to);
}

void reduce(CommandList& list, const Reduce& op, const Formula& formula, Ref to) {
  Extents result = formula.shape;
  for (const int axis : op.axes) result[axis] = 1;
  Extents strides = compact_strides(result);
  for (const int axis : op.axes) strides[axis] = 0;
  const Walk all = formula.walk(strides).merged();
  Axes kept;
  Axes reduced;
  for (int axis = 0; axis < std::ssize(all.shape); ++axis)
    (all.strides.back()[axis] == 0 ? reduced : kept).push_back(axis);
  const Walk outputs = all.along(kept);
  const Walk terms = all.along(reduced);
  const auto term = [&](Source& k) {
    Offsets offsets;
    k.add(outputs.locate(k, "output", offsets));
    k.add(terms.locate(k, "term", offsets));
    return formula.print(k, offsets);
  };
  const bool across = reduced.empty() || (!kept.empty() && kept.back() > reduced.back());
  reduce(list, Combiner::of(op.op, formula.dtype()),
         {product(outputs.shape), product(terms.shape), across, term, formula.result_count()}, to);
}

}  // namespace faltung::gpu
