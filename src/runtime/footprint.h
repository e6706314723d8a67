// How much memory a compiled plan keeps between calls.
#pragma once

#include <map>

#include "graph/node.h"

namespace faltung {

struct Footprint {
  /// Of its graphs and kernels.
  Int own = 0;
  /// What other plans may hold too: the address and the bytes of each.
  std::vector<std::pair<const void*, Int>> weights{}, constants{};
  /// What a call needs besides, which all of a function's plans take from one pool.
  Int arena = 0;

  /// Adds the nodes that these depend on.
  void add_graph(const Exprs& outputs);
};

/// The bytes of several plans together, with what they share counted once.
class FootprintSum {
 public:
  void add(const Footprint& footprint) { change(footprint, 1); }
  void remove(const Footprint& footprint) { change(footprint, -1); }
  Int bytes() const { return bytes_; }

 private:
  void change(const Footprint& footprint, int sign);

  Int bytes_ = 0;
  std::map<std::pair<const void*, Int>, int> holders_;
};

}  // namespace faltung
