#include "passes/passes.h"

#include "ops/group_mean.h"
#include "ops/interrupt.h"
#include "passes/rules.h"

namespace faltung {

Exprs bind_sizes(const Exprs& outputs, const Exprs& inputs, const Exprs& bound,
                 const Bindings& sizes) {
  NodeMap<Expr> arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) arguments[&inputs[i].node()] = bound[i];
  return transform(outputs, [&](const Expr& x, Exprs operands) {
    poll_interrupt();
    if (const Expr* argument = arguments.find(&x.node())) return *argument;
    const Op& op = *x.node().op;
    const auto substitute = [&](const Size& size) { return size.substitute(sizes); };
    Expr y = !sizes.empty() && op.holds_variable_size()
                 ? make_node(op.with_sizes(substitute), std::move(operands))
                 : with_inputs(x, std::move(operands));
    if (!std::ranges::all_of(y.shape(), &Size::known)) {
      fail<ShapeError>("{}: the shape {} has a size that no input of the function gives{}",
                       y.node().op->name(), y.shape(), in_node(y.name()));
    }
    return y;
  });
}

Exprs simplify(const Exprs& outputs, const PassContext& context, std::span<const Rule> extra) {
  using namespace rules;
  std::vector<Rule> all = {
      {"drop_annotation", drop_annotation},
      {"drop_idle_move", drop_idle_move},
      {"part_of_padding", part_of_padding},
      {"part_of_concat", part_of_concat},
      {"merge_reshapes", merge_reshapes},
      {"merge_transposes", merge_transposes},
      {"merge_broadcasts", merge_broadcasts},
      {"transpose_to_reshape", transpose_to_reshape},
      {"transpose_before_broadcast", transpose_before_broadcast},
      {"empty_product", empty_product},
      {"transpose_into_matmul", transpose_into_matmul},
      {"broadcast_into_matmul", broadcast_into_matmul},
      {"join_slices", join_slices},
      {"transpose_before_enlarging", transpose_before_enlarging},
      {"drop_identity", drop_identity},
      {"merge_scales", merge_scales},
      {"small_power", small_power},
      {"mask_before_unpooling", mask_before_unpooling},
      {"compute_before_broadcast", compute_before_broadcast},
      {"log_of_softmax", log_of_softmax},
      {"log_of_sigmoid", log_of_sigmoid},
      {"log_of_one_plus", log_of_one_plus},
      {"spelled_log_softmax", spelled_log_softmax},
      {"expand_batch_norm", expand_batch_norm},
      {"fold_batch_norm", fold_batch_norm},
      {"fold_column_scale", fold_column_scale},
      {"fold_padding", fold_padding},
      {"fold_slice", fold_slice},
      {"conv_before_enlarging", conv_before_enlarging},
      {"conv_of_each_part", conv_of_each_part},
      {"pool_before_conv", pool_before_conv},
  };
  all.insert(all.end(), extra.begin(), extra.end());
  return rewrite(outputs, all, context);
}

Exprs expand_composites(const Exprs& outputs, const HasKernel& has_kernel) {
  Exprs result = outputs;
  // An expansion may hold composites in its turn.
  for (bool expanded = true; std::exchange(expanded, false);) {
    result = transform(result, [&](const Expr& x, Exprs operands) {
      Expr y = has_kernel(x.node()) ? Expr() : x.node().op->expand(operands);
      expanded |= static_cast<bool>(y);
      return y ? y : with_inputs(x, std::move(operands));
    });
  }
  return result;
}

Exprs optimize_layers(const Exprs& outputs, const PassContext& context,
                      std::span<const Rule> extra) {
  const bool on_cpu = !context.compiles_regions;
  std::vector<Rule> first(extra.begin(), extra.end());
  first.push_back({"spelled_group_norm", rules::spelled_group_norm});
  first.push_back({"spelled_attention", rules::spelled_attention});
  // A GPU has no kernels for these composites, and fuses their parts by itself.
  if (on_cpu) {
    first.insert(first.end(), {{"spelled_softmax", rules::spelled_softmax},
                               {"spelled_layer_norm", rules::spelled_layer_norm},
                               {"bias_into_layer_norm", rules::bias_into_layer_norm}});
  }
  Exprs graph = simplify(use_integers(chain_group_means(outputs), context), context, first);
  graph = expand_composites(attention_in_blocks(graph, context), context.has_kernel);
  graph = simplify(choose_layout(graph, context), context);
  if (on_cpu) graph = nest_concats(share_moments(graph, context), context);
  return fuse_epilogues(fold_constants(graph, context), context);
}

Exprs fuse_kernels(const Exprs& outputs, const PassContext& context) {
  Exprs graph = fuse_elementwise(pack_masks(outputs, context), context);
  // A GPU's products come from libraries, which take neither programs nor views.
  if (context.compiles_regions) return join_regions(graph, context);
  graph = fuse_views(fuse_programs(graph, context), context);
  return fuse_layers(join_regions(graph, context), context);
}

}  // namespace faltung
