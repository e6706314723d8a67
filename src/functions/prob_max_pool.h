#pragma once

#include "graph/node.h"

namespace faltung {

/// (z, [top_down], [uniform draws]): probabilistic max pooling, with every layout seen as z of
/// (outer, rows, columns, inner). The result is p, h, and with draws p_sample and h_sample, flat
/// and one after the other.
struct BlockSoftmax {
  Int height, width;
  bool has_top_down, samples;

  static std::string name() { return "prob_max_pool"; }
  std::string attributes() const {
    return text("window {}x{}{}{}", height, width, has_top_down ? ", top-down" : "",
                samples ? ", samples" : "");
  }
  Type infer(Operands in) const;
  static constexpr auto along = no_map;
  Exprs gradient(const Expr& y, const Expr& g) const;
  Expr expand(Operands in) const;
};

}  // namespace faltung
