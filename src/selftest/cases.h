// The project's one list of kernel cases. `faltung selftest` and a GPU's probe run it, and so do
// the checks under Oclgrind and NVRTC.
#pragma once

#include <functional>
#include <random>

#include "runtime/executable.h"

namespace faltung {

/// Makes the leaves of a case, with seeded data.
class Leaves {
 public:
  /// An input of signed values: normal floats, or integers from -100 to 100.
  Expr random(const Extents& shape, DType dtype = DType::float32);
  /// A parameter of such values, whose packed form is kept between calls.
  Expr weights(const Extents& shape, DType dtype = DType::float32);
  /// An int64 input of values from `low` to before `end`.
  Expr indices(const Extents& shape, Int low, Int end);
  Expr given(const Tensor& value);

  Exprs inputs;
  std::vector<Tensor> arguments;

 private:
  Tensor draw(const Extents& shape, DType dtype);

  std::mt19937_64 rng_{1};
};

struct KernelCase {
  std::string name;
  std::function<Exprs(Leaves&)> build;
  /// Whether it is one of the few that a GPU must pass at its first use.
  bool is_probe = false;
  bool is_cpu_only = false;
  /// Too much work for a simulator.
  bool is_large = false;

  bool needs_float64() const { return name.find("float64") != std::string::npos; }
  std::pair<Graph, std::vector<Tensor>> graph_and_arguments() const;
};

std::vector<KernelCase> kernel_cases();

// Its parts.
void add_scalar_cases(std::vector<KernelCase>& cases);
void add_array_cases(std::vector<KernelCase>& cases);
void add_layer_cases(std::vector<KernelCase>& cases);
void add_integer_cases(std::vector<KernelCase>& cases);

}  // namespace faltung
