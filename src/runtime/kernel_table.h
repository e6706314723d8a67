// A device lists its kernels in one table, from which come both `has_kernel` and `lower`.
#pragma once

#include <array>

#include "passes/fused.h"

namespace faltung {

template <class Make>
struct KernelEntry {
  bool (*serves)(const Node&);
  Make* make;
};

/// Whether the node is one of these operations, with or without an epilogue or views.
template <class... Ops>
bool is_one_of(const Node& node) {
  return (as<Ops>(bare_op(node)) || ...);
}

template <class Op>
bool is_on_floats(const Node& node) {
  return is_one_of<Op>(node) && is_float(node.type.dtype);
}

/// Null if no kernel serves the node. A composite is then expanded.
template <class Make, std::size_t N>
Make* find_kernel(const std::array<KernelEntry<Make>, N>& table, const Node& node) {
  for (const KernelEntry<Make>& entry : table) {
    if (entry.serves(node)) return entry.make;
  }
  return nullptr;
}

}  // namespace faltung
