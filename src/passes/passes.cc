#include "passes/passes.h"

#include "ops/group_mean.h"
#include "passes/rules.h"

namespace faltung {

Exprs bind_sizes(const Exprs& outputs, const Exprs& inputs, const Exprs& bound,
                 const Bindings& sizes) {
  NodeMap<Expr> arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) arguments[&inputs[i].node()] = bound[i];
  return transform(outputs, [&](const Expr& x, Exprs operands) {
    if (const Expr* argument = arguments.find(&x.node())) return *argument;
    OpPtr op = sizes.empty() ? nullptr : x.node().op->bind(sizes);
    Expr y =
        op ? make_node(std::move(op), std::move(operands)) : with_inputs(x, std::move(operands));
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
      {"merge_reshapes", merge_reshapes},
      {"merge_transposes", merge_transposes},
      {"merge_broadcasts", merge_broadcasts},
      {"transpose_to_reshape", transpose_to_reshape},
      {"transpose_before_broadcast", transpose_before_broadcast},
      {"empty_product", empty_product},
      {"transpose_into_matmul", transpose_into_matmul},
      {"broadcast_into_matmul", broadcast_into_matmul},
      {"drop_identity", drop_identity},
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

Exprs optimize(const Exprs& outputs, const HasKernel& has_kernel, const PassContext& context,
               std::span<const Rule> extra) {
  Exprs graph = simplify(chain_group_means(outputs), context, extra);
  graph = expand_composites(graph, has_kernel);
  graph = simplify(choose_layout(graph, context), context);
  graph = fuse_elementwise(fuse_epilogues(fold_constants(graph, context), context), context);
  // A GPU's products come from libraries, which take no programs.
  if (!context.compiles_regions) graph = fuse_programs(graph, context);
  return join_regions(graph, context);
}

}  // namespace faltung
