// Seeded random graphs, compiled and compared with the reference. FALTUNG_GRAPHS=20000 runs more.
#include <cmath>
#include <cstdlib>

#include "runtime/random_graph.h"

namespace faltung::test {
namespace {

using Kind = RandomGraph::Kind;
/// How many steps of each sort the graphs had.
using Census = std::map<std::string, int>;

::testing::AssertionResult agrees(int seed, const std::string& device, Census& census) {
  const RandomGraph graph(seed);
  const Math math = graph.kind == Kind::bfloat16 ? Math::bfloat16
                    : seed % 5 == 0              ? Math::strict
                                                 : Math::standard;
  const Function f = function(graph.inputs, graph.outputs, {.device = device, .math = math});
  const std::vector<Tensor> actual = f(graph.arguments);
  const std::vector<Tensor> expected =
      function(graph.inputs, graph.outputs, {.device = "reference"})(graph.arguments);
  const Verification report = f.verify(graph.arguments);
  for (const Step& step : f.steps(graph.arguments)) {
    ++census[step.dtype == DType::uint8 ? step.op + " to uint8" : step.op];
    if (step.detail.find("bfloat16") != std::string::npos) ++census["bfloat16"];
  }
  for (std::size_t k = 0; k < actual.size(); ++k) {
    if (actual[k].shape() != expected[k].shape())
      return ::testing::AssertionFailure() << "output " << k << " has another shape";
    if (graph.may_jump(k)) continue;
    const std::vector<double> got = to_doubles(actual[k]);
    const std::vector<double> wanted = to_doubles(expected[k]);
    const double tolerance = graph.kind == Kind::float64 ? 1e-11 : 1e-4;
    for (std::size_t i = 0; i < got.size() && math != Math::bfloat16; ++i) {
      if (std::abs(got[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i]))) continue;
      return ::testing::AssertionFailure() << "element " << i << " of output " << k << " is "
                                           << got[i] << ", not " << wanted[i] << "\n"
                                           << to_string(report) << f.explain(graph.arguments);
    }
  }
  return ::testing::AssertionResult(report.ok) << to_string(report) << f.explain(graph.arguments);
}

/// The environment can ask for more graphs than the `usual` number, and from another seed on.
Census check_graphs(const std::string& device, int usual) {
  const auto setting = [](const char* name, int otherwise) {
    const char* asked = std::getenv(name);
    return asked != nullptr ? std::stoi(asked) : otherwise;
  };
  const int first = setting("FALTUNG_FIRST_GRAPH", 0);
  Census census;
  for (int seed = first; seed < first + setting("FALTUNG_GRAPHS", usual); ++seed) {
    try {
      EXPECT_TRUE(agrees(seed, device, census)) << "seed " << seed;
    } catch (const Error& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what();
    }
  }
  return census;
}

TEST(RandomGraphs, OnTheCpu) {
  const Census census = check_graphs("cpu", 600);
  for (const auto& [op, count] : census) RecordProperty(op, count);
  for (const char* op : {"attention", "loop", "conv to uint8", "layer_norm", "resample"})
    EXPECT_TRUE(census.contains(op)) << op;
}

// Each graph has kernels of its own to build.
TEST(RandomGraphs, OnAGpu) { check_graphs(gpu_under_test(), 12); }

}  // namespace
}  // namespace faltung::test
