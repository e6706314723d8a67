// The commands for each kind of node. Each function adds them to the command list.
#pragma once

#include "gpu/command_list.h"

namespace faltung {
struct WithEpilogue;
}

namespace faltung::gpu {

void lower_concat(CommandList& list, const Node& node, const std::vector<bool>& in_place);
void lower_pad(CommandList& list, const Node& node);
void lower_iota(CommandList& list, const Node& node);
void lower_gather(CommandList& list, const Node& node);
void lower_scatter(CommandList& list, const Node& node);
void lower_scan(CommandList& list, const Node& node);
void lower_arg_reduce(CommandList& list, const Node& node);
void lower_top_k(CommandList& list, const Node& node);
void lower_random(CommandList& list, const Node& node);
void lower_prob_max_pool(CommandList& list, const Node& node);
void lower_matmul(Lowered& lowered, const Node& node, const WithEpilogue& fused);

inline Extents extents(const Node& node) { return to_extents(node.type.shape); }

}  // namespace faltung::gpu
