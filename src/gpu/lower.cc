#include "gpu/lower.h"

#include "functions/pool.h"
#include "functions/prob_max_pool.h"
#include "gpu/conv/conv.h"
#include "gpu/kernels/kernels.h"
#include "gpu/kernels/reduce.h"
#include "ops/gather.h"
#include "ops/group_mean.h"
#include "ops/matmul.h"
#include "ops/philox.h"
#include "ops/ranking.h"

namespace faltung::gpu {
namespace {

const Region* region_of(const Node& node) {
  if (const auto* joint = as<JointRegion>(node)) return &joint->region;
  const auto* reduced = as<ReducedRegion>(node);
  return reduced != nullptr ? &reduced->region : as<Region>(node);
}

bool uses_float64(const Node& node) {
  const Region* region = region_of(node);
  return node.type.dtype == DType::float64 ||
         std::ranges::count(node.inputs, DType::float64, &Expr::dtype) > 0 ||
         (region != nullptr &&
          std::ranges::count(region->code, DType::float64, &Region::Instruction::dtype) > 0);
}

Int reach_of(const Node& node) {
  const Region* region = region_of(node);
  Int reach = std::max(product(extents(node)), region != nullptr ? product(region->shape) : 0);
  for (const Expr& x : node.inputs) reach = std::max(reach, count(x));
  return reach;
}

void add_commands(Lowered& lowered, const Node& node, const Placement& placement, Math math) {
  CommandList& list = lowered.list;
  const WithEpilogue product = epilogue_of(node);
  if (as<Conv>(*product.product))
    return lower_conv(lowered, node, product, math, placement.fixed[1]);
  if (as<Matmul>(*product.product)) return lower_matmul(lowered, node, product);
  if (const auto* op = as<Region>(node))
    return store(list, Formula::of(*op, node.inputs), Ref::result());
  if (const auto* op = as<ReducedRegion>(node))
    return reduce(list, op->reduce, Formula::of(op->region, node.inputs), Ref::result());
  if (const auto* op = as<JointRegion>(node)) {
    Formula formula = Formula::of(op->region, node.inputs);
    formula.results = op->results;
    return op->reduce ? reduce(list, *op->reduce, formula, Ref::result())
                      : store(list, formula, Ref::result());
  }
  if (const auto* op = as<Reduce>(node)) {
    const auto terms = Formula::compact(Ref::operand(0), node.type.dtype, extents(node.inputs[0]));
    return reduce(list, *op, terms, Ref::result());
  }
  if (as<Pool>(node)) return lower_pool(list, node);
  if (as<MaxPoolGrad>(node)) return lower_max_pool_grad(list, node);
  if (as<BlockSoftmax>(node)) return lower_prob_max_pool(list, node);
  if (as<Philox>(node)) return lower_random(list, node);
  if (as<Concat>(node)) return lower_concat(list, node, placement.in_place);
  if (as<Pad>(node)) return lower_pad(list, node);
  if (as<Iota>(node)) return lower_iota(list, node);
  if (as<Gather>(node)) return lower_gather(list, node);
  if (as<Scatter>(node)) return lower_scatter(list, node);
  if (as<Scan>(node)) return lower_scan(list, node);
  if (as<ArgReduce>(node)) return lower_arg_reduce(list, node);
  if (as<ArgTopK>(node)) return lower_top_k(list, node);
  bug("a GPU has no kernel for {}", node.op->name());
}

}  // namespace

bool has_kernel(const Node& node) {
  return (as<Pool>(node) || as<MaxPoolGrad>(node) || as<BlockSoftmax>(node)) &&
         is_float(node.type.dtype);
}

bool runs_on_host(const Node& node) { return as<NonMaxSuppression>(node) || as<GroupMean>(node); }

Lowered lower(const Node& node, const Placement& placement, const Target& target, Math math) {
  if (!target.float64 && uses_float64(node))
    fail<DeviceError>("this device has no float64; convert to float32, or use another device");
  Lowered lowered{{target, reach_of(node), math == Math::fast}};
  add_commands(lowered, node, placement, math);
  return lowered;
}

}  // namespace faltung::gpu
