// The engine that applies named rewrites.
#pragma once

#include <faltung/function.h>

#include <limits>
#include <string_view>

#include "graph/walk.h"

namespace faltung {

/// The rewrites that a compilation applied, in order. With a limit it stops after that many, which
/// is how a faulty one is found.
class Trace {
 public:
  struct Entry {
    std::string rewrite, node;
  };

  explicit Trace(std::size_t limit = std::numeric_limits<std::size_t>::max()) : limit_(limit) {}
  /// Records a rewrite, unless the limit is reached.
  bool allow(std::string_view rewrite, const std::string& node = "");
  const std::vector<Entry>& entries() const { return entries_; }
  /// How often each rewrite was applied.
  std::map<std::string, int> counts() const;
  /// Leaves a remark for `explain` to show beside the layer of this name.
  void note(const std::string& node, const std::string& remark) { notes_[node] = remark; }
  const std::map<std::string, std::string>& notes() const { return notes_; }
  /// Keeps only the counts of the entries so far, which are much cheaper to copy.
  void summarize();

 private:
  std::size_t limit_;
  std::vector<Entry> entries_;
  std::map<std::string, int> earlier_;
  std::map<std::string, std::string> notes_;
};

/// Whether a device runs a composite as it is.
using HasKernel = std::function<bool(const Node&)>;

/// What every pass of one compilation shares.
struct PassContext {
  Math math;
  /// The parameters that the function updates.
  NodeSet updated;
  Trace& trace;
  /// As in Device.
  bool compiles_regions = false;
  HasKernel has_kernel{};
};

/// The nodes of `order` whose value is the same at every call until a parameter is assigned.
NodeSet fixed_nodes(const Exprs& order, const NodeSet& updated);

/// What a rule may ask about the graph around its node.
class Facts {
 public:
  Facts(const Exprs& order, const Exprs& outputs, const PassContext& context);

  bool read_once(const Expr& x) const { return uses_.at(&x.node()) == 1; }
  bool fixed(const Expr& x) const { return fixed_.contains(&x.node()); }
  /// Whether x costs nothing in the regions that read it, and so is better left out of an epilogue.
  bool free_in_regions(const Expr& x) const;
  Math math() const { return math_; }

 private:
  NodeMap<int> uses_;
  NodeSet fixed_;
  /// How often elementwise nodes read each node, and those read by one that no epilogue can do.
  NodeMap<int> elementwise_uses_;
  NodeSet read_by_region_;
  Math math_;
};

struct Rule {
  std::string_view name;
  /// An equal expression to use instead of x, or null.
  Expr (*apply)(const Expr& x, const Facts& facts);
};

/// Applies the rules until none fires, and merges nodes that compute the same. Each round matches
/// against the graph as the round found it, so the facts are always exact.
Exprs rewrite(Exprs outputs, std::span<const Rule> rules, const PassContext& context);

}  // namespace faltung
