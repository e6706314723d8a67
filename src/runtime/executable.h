#pragma once

#include <faltung/function.h>

#include "runtime/footprint.h"

namespace faltung {

/// A function at one set of argument shapes.
struct Graph {
  Exprs inputs;
  /// The function's results, and after them the new value of each updated parameter.
  Exprs outputs;
  std::vector<Parameter> updated;
};

/// A graph that is ready to run.
class Executable {
 public:
  virtual ~Executable() = default;
  /// The graph's outputs, in new memory of its device. The arguments may be on any device. If
  /// `seconds` is given, it receives each step's time.
  virtual std::vector<Tensor> run(std::span<const Tensor> arguments,
                                  std::vector<double>* seconds) const = 0;
  /// As `run`, inside a Snapshot. It may store the updates itself, and then leaves them out.
  virtual std::vector<Tensor> run_and_update(std::span<const Tensor> arguments) const {
    return run(arguments, nullptr);
  }
  virtual std::vector<Step> steps() const = 0;
  virtual std::map<std::string, int> rewrites() const = 0;
  /// Its arena and weights.
  virtual Memory memory() const = 0;
  virtual Footprint footprint() const { return {}; }
};

/// A step that computes `node`, with what any device would say about it.
Step describe_step(const Node& node, std::string device);

}  // namespace faltung
