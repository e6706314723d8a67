// The commands for each kind of node. Each function adds them to the recipe.
#pragma once

#include "gpu/recipe.h"

namespace faltung {
struct WithEpilogue;
}

namespace faltung::gpu {

void lower_concat(Recipe& recipe, const Node& node, const std::vector<bool>& in_place);
void lower_pad(Recipe& recipe, const Node& node);
void lower_iota(Recipe& recipe, const Node& node);
void lower_gather(Recipe& recipe, const Node& node);
void lower_scatter(Recipe& recipe, const Node& node);
void lower_scan(Recipe& recipe, const Node& node);
void lower_arg_reduce(Recipe& recipe, const Node& node);
void lower_top_k(Recipe& recipe, const Node& node);
void lower_random(Recipe& recipe, const Node& node);
void lower_prob_max_pool(Recipe& recipe, const Node& node);
void lower_matmul(Lowered& lowered, const Node& node, const WithEpilogue& fused);

inline Extents extents(const Node& node) { return to_extents(node.type.shape); }

}  // namespace faltung::gpu
