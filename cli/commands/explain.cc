// faltung explain
#include <faltung/model.h>
#include <faltung/print.h>

#include <memory>

#include "command.h"
#include "input_shapes.h"
#include "model_options.h"
#include "plan_json.h"

namespace faltung::cli {
namespace {

// The tree indents once for each operation, so the whole of a deep network fits no screen.
constexpr int kDefaultDepth = 24;

struct ExplainFlags {
  ModelOptions model;
  std::vector<std::string> shapes;
  std::optional<int> depth;
  bool dot = false;
};

Json::Fields plan_fields(const Function& function, const Function::Arguments& arguments) {
  std::vector<Json> steps;
  for (const Step& step : function.steps(arguments)) {
    steps.push_back(Json::object(step_fields(step)));
  }
  const std::map<std::string, int> rewrites = function.rewrites(arguments);
  return {{"steps", steps},
          {"rewrites", Json::object({rewrites.begin(), rewrites.end()})},
          {"memory", Json::object(memory_fields(function.memory(arguments)))}};
}

Json::Fields training_fields(const Model& model) {
  Size values = 0;
  for (const auto& [name, x] : model.parameters()) values = values + element_count(x.shape());
  const std::map<std::string, Extents> frozen = model.frozen();
  return {{"trainable_values", values.value()},
          {"frozen", Json::object({frozen.begin(), frozen.end()})}};
}

Status explain(const ExplainFlags& options) {
  if (options.dot && options.model.json) fail("--dot and --json exclude each other");
  const Model model = load(options.model.path);
  const Function function = model.compile(options.model.function_options());
  about(options.model.path, [&] {
    const Function::Arguments arguments = make_arguments(options.shapes, model.inputs());
    if (options.dot) {
      fmt::print("{}", to_dot(model.graph(arguments)));
    } else if (options.model.json) {
      Json::Fields fields = call_fields(options.model, function, model.inputs(), arguments);
      for (auto& field : plan_fields(function, arguments)) fields.push_back(std::move(field));
      for (auto& field : training_fields(model)) fields.push_back(std::move(field));
      Json::object(fields).print();
    } else {
      const int depth = options.depth.value_or(kDefaultDepth);
      fmt::print("Graph, from the outputs to --depth {}\n{}\nSteps\n{}", depth,
                 format_graph(model.graph(arguments), {.depth = depth}),
                 function.explain(arguments));
    }
  });
  return Status::done;
}

}  // namespace

Command explain_command() {
  const auto options = std::make_shared<ExplainFlags>();
  return {
      .name = "explain",
      .summary = "Show a model's graph, and the steps that it compiles to",
      .example = "faltung explain resnet18.onnx --dot | dot -Tsvg > resnet18.svg",
      .options = options->model.with({
          shape_option(options->shapes),
          {.names = "--depth",
           .target = &options->depth,
           .help = fmt::format("Levels of the graph to print (default: {})", kDefaultDepth),
           .placeholder = "N"},
          {.names = "--dot", .target = &options->dot, .help = "Print the whole graph for Graphviz"},
      }),
      .run = [options] { return explain(*options); }};
}

}  // namespace faltung::cli
