// In training, a batch norm and its activation would be several passes over memory between any two
// convolutions. This moves all but one of them into those convolutions.
#include "functions/pool.h"
#include "ops/conv.h"
#include "passes/fused.h"
#include "passes/passes.h"

namespace faltung {
namespace {

// A layer with a reduction has the same tiles on any number of threads. Below this size, that costs
// more than to read the result again from the cache.
constexpr Int kFewestReducedBytes = 4 << 20;

/// The convolution of a float32 node, unless it may run as several with scattered pixels.
std::optional<Conv> dense_conv(const Expr& x) {
  const Conv* op = as<Conv>(bare_op(x.node()));
  if (op == nullptr || x.dtype() != DType::float32 || count(x) == 0) return {};
  if (op->algorithm != Algorithm::automatic && product(op->window.dilation) > 1) return {};
  return *op;
}

bool takes_prologue(const Expr& x) {
  const auto* region = x.node().inputs.empty() ? nullptr : as<Region>(operand(x));
  if (region == nullptr || region->repeat == 0 || x.dtype() != DType::float32) return false;
  if (const auto* pool = as<Pool>(x)) return pool->layouts.x == Channels::last;
  if (as<MaxPoolGrad>(x)) return true;
  const std::optional<Conv> op = dense_conv(x);
  return op && op->pass != ConvPass::input_grad && op->layouts.x == Channels::last;
}

bool takes_reduction(const Expr& x) {
  if (bytes(x) < kFewestReducedBytes) return false;
  if (as<MaxPoolGrad>(x)) return x.dtype() == DType::float32;
  std::optional<Conv> op = dense_conv(x);
  return op && op->pass != ConvPass::weight_grad && op->result_layout() == Channels::last;
}

struct LayerReduction {
  Expr node;
  OpPtr op;
  /// Which of its operands is the layer.
  std::size_t operand;
};

/// If x can be computed from the tiles of one of its operands, how.
std::optional<LayerReduction> as_reduction(const Expr& x, const NodeMap<int>& depths,
                                           const PassContext& context) {
  const Exprs& in = x.node().inputs;
  if (in.empty()) return {};
  // Nothing that is less deep than the layer can depend on it.
  const auto depth = [&](const Expr& y) { return depths.at(&y.node()); };
  const auto layer = std::ranges::max_element(in, {}, depth);
  if (!takes_reduction(*layer) || std::ranges::count(in, depth(*layer), depth) > 1) return {};
  const std::optional<AroundAxis> n = summed_run(x.node());
  if (!n || n->inner != layer->shape(-1).value()) return {};
  const auto index = static_cast<std::size_t>(layer - in.begin());
  const std::optional<JointRegion> sums = JointRegion::of(x.node());
  if (!sums) return LayerReduction{x, x.node().op, index};
  const Expr joint = make(*sums, in);
  if (!sums->region.loads[index].is_all_of(count(*layer)) || !context.has_kernel(joint.node()))
    return {};
  return LayerReduction{x, joint.node().op, index};
}

}  // namespace

Exprs fuse_layers(const Exprs& outputs, const PassContext& context) {
  Exprs order = topological_order(outputs);
  NodeMap<int> depths(order.size());
  NodeMap<LayerReduction> reductions;
  for (const Expr& x : order) {
    int depth = 0;
    for (const Expr& in : x.node().inputs) depth = std::max(depth, depths.at(&in.node()) + 1);
    depths[&x.node()] = depth;
    const std::optional<LayerReduction> found = as_reduction(x, depths, context);
    if (found && !reductions.contains(&operand(x, found->operand).node()) &&
        context.trace.allow("reduce_in_epilogue", x.name()))
      reductions.emplace(&operand(x, found->operand).node(), *found);
  }
  if (reductions.size() == 0 && std::ranges::none_of(order, takes_prologue)) return outputs;

  // A reduction's other operands then come before its layer.
  std::ranges::stable_sort(order, {}, [&](const Expr& x) { return depths.at(&x.node()); });
  NodeMap<Expr> rebuilt(order.size());
  for (const Expr& x : order) {
    if (rebuilt.contains(&x.node())) continue;
    const NameScope scope(x.name());
    Exprs in = lookup(rebuilt, x.node().inputs);
    FusedLayer op{x.node().op, in.size()};
    if (takes_prologue(x) && context.trace.allow("fuse_prologue", x.name())) {
      const Expr region = std::exchange(in[0], Expr(operand(in[0])));
      op.prologue = *as<Region>(region);
      std::ranges::copy(region.node().inputs, std::back_inserter(in));
    }
    const LayerReduction* reduction = reductions.find(&x.node());
    if (reduction == nullptr) {
      rebuilt[&x.node()] = op.prologue ? make(op, in) : with_inputs(x, in);
      continue;
    }
    const Expr& sums = reduction->node;
    op.reduction = reduction->op;
    op.reduced_operand = reduction->operand;
    for (const Expr& other : sums.node().inputs) {
      if (!other.is(x)) in.push_back(rebuilt.at(&other.node()));
    }
    const Expr both = make(op, in);
    rebuilt[&x.node()] = make(Part{0, x.shape()}, {both});
    // Left where they are, the sums would keep the whole array alive.
    Strided rest = Strided::compact(extents(sums));
    rest.offset = count(x);
    rebuilt[&sums.node()] = Region::copy(both, rest, "copy");
  }
  return lookup(rebuilt, outputs);
}

}  // namespace faltung
