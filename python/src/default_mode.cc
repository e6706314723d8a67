#include "default_mode.h"

#include <set>

#include "graph/node.h"

namespace faltung::python {
namespace {

/// It keeps no graph alive. The GIL guards it.
std::set<std::weak_ptr<const Op>, std::owner_less<>> in_default_mode;

}  // namespace

void note_default_mode(const Expr& x, const Expr& y) {
  std::erase_if(in_default_mode, [](const auto& op) { return op.expired(); });
  // A lone dropout gives its input back, which others may read too.
  if (!y.is(x)) in_default_mode.insert(y.node().op);
}

void warn_of_default_mode(const Expr& loss) {
  std::set<const Node*> seen;
  for (std::vector<Expr> pending = {loss}; !pending.empty() && !in_default_mode.empty();) {
    const Node& node = pending.back().node();
    pending.pop_back();
    if (!seen.insert(&node).second) continue;
    if (in_default_mode.contains(node.op) && !node.inputs.empty()) {
      nb::module_::import_("warnings")
          .attr("warn")(
              "the loss comes from a batch norm or a dropout in inference mode, which is the "
              "default; "
              "pass training=True, or training=False if that is what you want");
      return;
    }
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
}

}  // namespace faltung::python
