// The body of a Loop or a Scan, built once on placeholders, so that it is compiled once too.
#pragma once

#include "graph/node.h"
#include "onnx/call.h"

namespace faltung::onnx {

class LoopBody {
 public:
  /// From the states and one item of each sequence, the next states and then any other results.
  using Step = std::function<std::vector<Value>(const std::vector<Value>&)>;

  /// `operands` are the first states, and then items like those that will come. Nothing if the
  /// iterations would differ in more than their values: in a shape, a branch or a random draw.
  static std::optional<LoopBody> of(Call& in, const Step& step, const std::vector<Value>& operands,
                                    std::size_t states);

  const Exprs& inputs() const { return inputs_; }
  const Exprs& outputs() const { return outputs_; }
  void drop_output(std::size_t i) { outputs_.erase(outputs_.begin() + static_cast<Int>(i)); }

  /// The last states, and the other results of all iterations, stacked. The operands are the first
  /// states and the whole sequences.
  Exprs repeat(const Exprs& operands) const;

 private:
  Exprs inputs_, outputs_;
  std::size_t states_ = 0;
  /// The unknown sizes that it may hold.
  Shape unknown_;
};

}  // namespace faltung::onnx
