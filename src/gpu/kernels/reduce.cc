#include "gpu/kernels/reduce.h"

#include <bit>

#include "gpu/kernels/scalars.h"

namespace faltung::gpu {
namespace {

// The most terms that one lane adds in a row. Longer sums are shared out among work-groups.
constexpr Int kChain = 64;
// With fewer terms than this for each lane, the tree costs more than the lanes gain.
constexpr Int kLeastChain = 8;
// Adjacent outputs that a warp reads together.
constexpr Int kWarp = 32;

// A work-group has kGroupSize lanes however many items it has, so its size changes no bit.
constexpr const char* kLanes = R"(
LOCAL A partial[LANES];
for (int i = LOCAL_X; i < LANES; i += LOCAL_WIDTH) {
  const int slot = across ? i % abreast : i / depth, lane = across ? i / abreast : i % depth;
  const Index output = column * abreast + slot;
  const Index end = output < outputs && row < rows ? min(length, (row + 1) * span) : 0;
  A total = NEUTRAL;
  for (Index term = min(row, rows) * span + lane; term < end; term += depth) {)";

constexpr const char* kTree = R"(
  }
  partial[lane * abreast + slot] = total;
}
BARRIER;
for (int middle = LANES / 2; middle >= abreast; middle /= 2) {
  for (int i = LOCAL_X; i < middle; i += LOCAL_WIDTH)
    partial[i] = COMBINE(partial[i], partial[i + middle]);
  BARRIER;
}
for (int i = LOCAL_X; i < abreast; i += LOCAL_WIDTH) {
  const Index output = column * abreast + i;
  if (output < outputs && row < rows) y[row * outputs + output] = partial[i];
})";

Int power_of_two(Int least) { return static_cast<Int>(std::bit_ceil<std::uint64_t>(least)); }

Tensor neutral_of(Scalar op, DType dtype) {
  return with_element(dtype, [&]<class T>(T) -> Tensor {
    if constexpr (std::is_same_v<T, Half>) {
      bug("float16 reached a kernel that computes");
    } else {
      return Tensor::from<T>({neutral<T>(op)}, {});
    }
  });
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

void reduce(Recipe& recipe, const Combiner& combiner, const Reduction& reduction, Ref to) {
  const auto& [outputs, length, across, term] = reduction;
  const Int least_abreast = across ? std::min(kWarp, power_of_two(outputs)) : 1;
  const Int depth = std::min(power_of_two(length / kLeastChain), kGroupSize / least_abreast);
  const Int abreast = kGroupSize / depth;
  const Int parts = std::max<Int>(ceil_div(length, depth * kChain), 1);
  const Ref partials =
      parts > 1 ? recipe.scratch(parts * outputs * combiner.item_bytes, DType::uint8) : to;

  Source k(recipe, "reduce");
  k.define(text("#define LANES {}", kGroupSize));
  combiner.define(k);
  k.writes("y", partials, "A");
  k.sizes({{"outputs", outputs},
           {"length", length},
           {"across", across ? 1 : 0},
           {"abreast", abreast},
           {"depth", depth},
           {"span", depth * kChain}});
  k.add(kLanes);
  k.add(text("total = COMBINE(total, {});", term(k)));
  k.add(kTree);
  k.for_each_group(ceil_div(outputs, abreast), parts);
  if (parts == 1) return;

  const auto partial = [&](Source& next) {
    next.reads("x", partials, "A");
    return "x[term * outputs + output]";
  };
  reduce(recipe, combiner, {outputs, parts, true, partial}, to);
}

void reduce(Recipe& recipe, const Reduce& op, const Formula& formula, Ref to) {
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
  reduce(recipe, Combiner::of(op.op, formula.dtype()),
         {product(outputs.shape), product(terms.shape), across, term}, to);
}

}  // namespace faltung::gpu
