// The updates that may write over their parameters. They run at the end of a call, when nothing can
// fail any more.
#pragma once

#include "runtime/executable.h"

namespace faltung {

/// A region whose results are all new values of parameters, and which no other step reads.
struct FinalUpdate {
  struct Result {
    /// Its number among the graph's updates.
    std::size_t update;
    /// Whether nothing reads the old value once this is stored.
    bool may_overwrite;
  };
  Expr node;
  std::vector<Result> results;
};

/// No two of the `outputs` share memory. The last of them are the new values of `updated`.
std::vector<FinalUpdate> final_updates(const Exprs& outputs, const std::vector<Parameter>& updated);

}  // namespace faltung
