#pragma once

#include <faltung/function.h>

#include <mutex>

#include "runtime/plan.h"

namespace faltung {

struct Function::Impl {
  /// The function at one set of argument shapes.
  struct Specialization {
    Graph graph;
    std::vector<Extents> shapes;
    std::shared_ptr<const Executable> executable;
  };
  /// A call that is ready to run.
  struct Call {
    std::shared_ptr<const Specialization> target;
    /// The arguments in the inputs' types; empty if they came that way.
    Arguments converted;
    const Arguments& given;

    const Arguments& arguments() const { return converted.empty() ? given : converted; }
    const Executable& executable() const { return *target->executable; }
  };

  Exprs inputs;
  bool per_shape;
  Builder build;
  FunctionOptions options;
  /// Null for the reference.
  DevicePtr device;
  std::shared_ptr<ArenaPool> arenas = std::make_shared<ArenaPool>();

  std::mutex cache_mutex;
  /// The most recently used first.
  std::vector<std::shared_ptr<const Specialization>> cache;
  /// Held through a call that has updates, so that none is lost.
  std::mutex update_mutex;

  /// With `build`, that makes the outputs instead.
  Impl(Exprs inputs, const Exprs& outputs, FunctionOptions options, Builder build = {});
  Call prepare(const Arguments& arguments);

 private:
  Specialization specialize(const Arguments& arguments) const;
};

}  // namespace faltung
