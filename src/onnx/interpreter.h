// Builds a model's expressions by calling the public functions, node by node.
#pragma once

#include <faltung/error.h>
#include <faltung/random.h>

#include "onnx/weights.h"
#include "runtime/stages.h"

namespace faltung::onnx {

/// A shape or a branch depends on what only a call can tell.
class Undecided : public ShapeError {
 public:
  using ShapeError::ShapeError;
};

class Interpreter {
 public:
  enum class Purpose : std::uint8_t {
    inference,
    training,
    call,      ///< inference that may run in stages
    analysis,  ///< inference with every loop unrolled
  };

  /// The nodes are sorted. An input replaces an initializer of its name.
  Interpreter(const std::vector<Node>& nodes, const Weights& weights, Values inputs,
              std::vector<std::string> wanted, Random random, Purpose purpose);

  /// The wanted values. Without `evaluate` it may stop with Undecided, and a copy can then go on
  /// from that node.
  std::vector<Value> finish(const Evaluate& evaluate = {});

 private:
  friend class Call;

  /// A node to run, and the values that nothing reads after it.
  struct Instruction {
    const Node* node;
    std::vector<std::string> expired;
  };
  using Program = std::vector<Instruction>;
  static Program program_for(const std::vector<Node>& nodes, const Names& wanted);

  const Value& at(const std::string& name) const;
  void run(const Instruction& instruction);
  std::vector<Value> run(const Graph& subgraph, const std::vector<Value>& inputs);
  void count_nodes(Int count);
  Tensor evaluate(const Expr& x) const;

  const Weights& weights_;
  std::vector<std::string> wanted_;
  Random random_;
  Purpose purpose_;
  /// All the sizes of the inputs.
  Shape input_sizes_;
  std::shared_ptr<const Program> program_;
  std::map<const Graph*, Program> subprograms_;

  /// The live values. Their names are unique, so subgraphs need no scope of their own.
  Values values_;
  /// Those that the running nodes hold besides, outermost first.
  std::vector<const std::vector<Value>*> held_;
  std::size_t next_ = 0;
  Int nodes_run_ = 0;
  Int draws_ = 0;
  Evaluate evaluate_;
};

}  // namespace faltung::onnx
