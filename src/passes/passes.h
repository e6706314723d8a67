// The passes from a user's graph to one in which every node is a leaf, a reshape or one kernel.
#pragma once

#include <functional>

#include "passes/rewrite.h"

namespace faltung {

/// The graph on the `bound` inputs instead of `inputs`, with every size known. Building it again
/// runs each type rule again, which makes the checks that had to wait.
Exprs bind_sizes(const Exprs& outputs, const Exprs& inputs, const Exprs& bound,
                 const Bindings& sizes);

/// The passes below, up to fuse_epilogues. `extra` rules join those of simplify. They compare sizes
/// rather than take their values, so that a traced graph can serve other sizes too.
Exprs optimize_layers(const Exprs& outputs, const PassContext& context,
                      std::span<const Rule> extra = {});
/// The rest of them, which work with strides.
Exprs fuse_kernels(const Exprs& outputs, const PassContext& context);

/// Applies the rules of rules.h.
Exprs simplify(const Exprs& outputs, const PassContext& context, std::span<const Rule> extra = {});
/// Turns the float layers between Dequantize and Quantize nodes into steps on 8-bit integers, and
/// notes why any convolution or matrix product stays in float.
Exprs use_integers(const Exprs& outputs, const PassContext& context);
/// Expands each large attention that has no kernel so that it stores the scores of only some
/// queries.
Exprs attention_in_blocks(const Exprs& outputs, const PassContext& context);
/// Replaces each composite that has no kernel by its expansion.
Exprs expand_composites(const Exprs& outputs, const HasKernel& has_kernel);
/// Makes convolutions and pools channels-last, and moves the transposes toward the graph's edges.
Exprs choose_layout(const Exprs& outputs, const PassContext& context);
/// Computes a mean and the variance around it in one pass over memory.
Exprs share_moments(const Exprs& outputs, const PassContext& context);
/// Replaces what is computed from fixed values alone by Derived leaves.
Exprs fold_constants(const Exprs& outputs, const PassContext& context);
/// Gives each convolution, pool and matrix product the neighbours that its kernel can absorb.
Exprs fuse_epilogues(const Exprs& outputs, const PassContext& context);
/// The elementwise values that are better computed again by each reader than kept, such as the
/// output of a norm and its activation, whose gradient keeps the norm's input anyway.
NodeSet values_to_repeat(const Exprs& order, const Exprs& outputs, const PassContext& context);
/// Keeps each large mask that waits for the backward pass as bits.
Exprs pack_masks(const Exprs& outputs, const PassContext& context);
/// Groups elementwise operations, and the views that they read, into regions.
Exprs fuse_elementwise(const Exprs& outputs, const PassContext& context);
/// Makes each region that is the only reader of a product a part of that product's epilogue.
Exprs fuse_programs(const Exprs& outputs, const PassContext& context);
/// Lets matrix products and attention do without the copies before and after them.
Exprs fuse_views(const Exprs& outputs, const PassContext& context);
/// Writes concat(a, b, c) as concat(concat(a, b), c) if the graph has concat(a, b) too. Then all of
/// them can share one buffer, as in a DenseNet.
Exprs nest_concats(const Exprs& outputs, const PassContext& context);
/// Gives regions several results, and lets readers compute a region rather than load it.
Exprs join_regions(const Exprs& outputs, const PassContext& context);
/// Gives a layer the region that repeats its input, and the reduction that reads its result.
Exprs fuse_layers(const Exprs& outputs, const PassContext& context);

}  // namespace faltung
