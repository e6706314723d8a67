#include "gpu/lower.h"

#include "functions/pool.h"
#include "functions/prob_max_pool.h"
#include "gpu/conv/conv.h"
#include "gpu/kernels/kernels.h"
#include "gpu/kernels/reduce.h"
#include "ops/bit_cast.h"
#include "ops/gather.h"
#include "ops/group_mean.h"
#include "ops/matmul.h"
#include "ops/philox.h"
#include "ops/ranking.h"
#include "runtime/kernel_table.h"

namespace faltung::gpu {
namespace {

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

struct Request {
  Lowered& lowered;
  const Node& node;
  const Placement& placement;
  Math math;
};

void lower_region(const Request& request) {
  const Node& node = request.node;
  const auto* reduced = as<ReducedRegion>(node);
  const auto* joint = as<JointRegion>(node);
  Formula formula = Formula::of(*region_of(node), node.inputs);
  std::optional<Reduce> reduction;
  if (reduced != nullptr) reduction = reduced->reduce;
  if (joint != nullptr) {
    formula.results = joint->results;
    reduction = joint->reduce;
  }
  CommandList& list = request.lowered.list;
  reduction ? reduce(list, *reduction, formula, Ref::result())
            : store(list, formula, Ref::result());
}

void lower_reduce(CommandList& list, const Node& node) {
  const auto terms = Formula::compact(Ref::operand(0), node.type.dtype, extents(node.inputs[0]));
  reduce(list, *as<Reduce>(node), terms, Ref::result());
}

void lower_bit_cast(CommandList& list, const Node& node) {
  store(list, Formula::compact(Ref::operand(0), node.type.dtype, extents(node)), Ref::result());
}

template <void (*Lower)(CommandList&, const Node&)>
void from_node(const Request& request) {
  Lower(request.lowered.list, request.node);
}

/// Every kernel.
constexpr auto kKernels = std::to_array<KernelEntry<void(const Request&)>>({
    {is_one_of<Conv>,
     [](const Request& r) {
       lower_conv(r.lowered, r.node, epilogue_of(r.node), r.math, r.placement.fixed[1]);
     }},
    {is_one_of<Matmul>,
     [](const Request& r) { lower_matmul(r.lowered, r.node, epilogue_of(r.node)); }},
    {is_one_of<Concat>,
     [](const Request& r) { lower_concat(r.lowered.list, r.node, r.placement.in_place); }},
    {is_one_of<Region, ReducedRegion, JointRegion>, lower_region},
    {is_one_of<Reduce>, from_node<lower_reduce>},
    {is_on_floats<Pool>, from_node<lower_pool>},
    {is_on_floats<MaxPoolGrad>, from_node<lower_max_pool_grad>},
    {is_on_floats<BlockSoftmax>, from_node<lower_prob_max_pool>},
    {is_one_of<Philox>, from_node<lower_random>},
    {is_one_of<Pad>, from_node<lower_pad>},
    {is_one_of<BitCast>, from_node<lower_bit_cast>},
    {is_one_of<Iota>, from_node<lower_iota>},
    {is_one_of<Gather>, from_node<lower_gather>},
    {is_one_of<Scatter>, from_node<lower_scatter>},
    {is_one_of<Scan>, from_node<lower_scan>},
    {is_one_of<ArgReduce>, from_node<lower_arg_reduce>},
    {is_one_of<ArgTopK>, from_node<lower_top_k>},
});

}  // namespace

bool has_kernel(const Node& node) { return find_kernel(kKernels, node) != nullptr; }

bool runs_on_host(const Node& node) { return as<NonMaxSuppression>(node) || as<GroupMean>(node); }

Lowered lower(const Node& node, const Placement& placement, const Target& target, Math math) {
  if (!target.float64 && uses_float64(node))
    fail<DeviceError>("this device has no float64; convert to float32, or use another device");
  const Factors factors = math == Math::bfloat16 ? Factors::bfloat16
                          : math == Math::fast   ? Factors::tf32
                                                 : Factors::exact;
  Lowered lowered{{target, reach_of(node), factors}};
  const auto make = find_kernel(kKernels, node);
  if (make == nullptr) bug("a GPU has no kernel for {}", node.op->name());
  make({lowered, node, placement, math});
  return lowered;
}

}  // namespace faltung::gpu
