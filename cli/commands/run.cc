// faltung run
#include <faltung/io.h>
#include <faltung/model.h>

#include <memory>

#include "command.h"
#include "input_files.h"
#include "labels.h"
#include "metadata.h"
#include "model_options.h"
#include "output_files.h"
#include "results.h"

namespace faltung::cli {
namespace {

struct RunFlags {
  ModelOptions model;
  std::vector<std::string> files;
  std::string directory;
  std::optional<int> top;
  std::string labels;
  std::string preprocess;
};

std::vector<Result> call(const Model& model, const Function& function,
                         const Function::Arguments& arguments) {
  std::vector<Result> results;
  for (const Tensor& value : function(arguments)) {
    results.push_back({.name = model.outputs()[results.size()].name, .value = value});
  }
  return results;
}

/// The name of the scores of a final linear layer; empty if the model ends otherwise.
std::string logits_name(const Model& model) {
  try {
    return model.head().logits;
  } catch (const ModelError&) {
    return "";
  }
}

/// Ranks each result that holds class scores; with labels, each that has as many classes as they.
void add_rankings(std::vector<Result>& results, const std::vector<std::string>& labels,
                  const std::string& logits, const RunFlags& options) {
  bool ranked = false;
  std::string others;
  for (Result& result : results) {
    const std::optional<Int> classes = class_count(result.value);
    if (classes && (labels.empty() || *classes == std::ssize(labels))) {
      result.top =
          rank_classes(result.value, options.top.value_or(5), labels, result.name == logits);
      ranked = true;
    }
    others +=
        fmt::format("{}output \"{}\" ({}) has {}", others.empty() ? "" : " and ", result.name,
                    to_string(result.value),
                    classes ? fmt::format("{} classes", *classes) : "no rows of class scores");
  }
  if (ranked) return;
  if (labels.empty()) fail("{}: --top does not apply: {}", options.model.path, others);
  fail("{}: it has {} labels, one on each line, but {}",
       options.labels.empty() ? options.model.path : options.labels, labels.size(), others);
}

Status run(const RunFlags& options) {
  const Model model = load(options.model.path);
  const Function function = model.compile(options.model.function_options());
  const std::vector<CallFiles> calls = assign_files(options.files, model.inputs());
  const std::vector<std::string> labels =
      options.labels.empty() ? stored_labels(model) : read_labels(options.labels);
  const bool ranks = options.top || !labels.empty();
  const std::string logits = ranks ? logits_name(model) : "";
  std::vector<std::vector<std::string>> paths(calls.size());
  if (!options.directory.empty()) {
    paths = prepare_output_files(options.directory, model.outputs(), calls);
  }

  Status status = Status::done;
  std::vector<Json> json;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    std::vector<Result> results;
    try {
      const auto arguments = read_arguments(calls[i], model, options.preprocess);
      results = about(describe_call(options.model.path, calls[i]),
                      [&] { return call(model, function, arguments); });
    } catch (const Error& error) {
      // One bad photo should not cost the results of a thousand others.
      if (calls.size() == 1) throw;
      report(error.what());
      json.push_back(Json::object({{"files", calls[i]}, {"error", std::string(error.what())}}));
      status = Status::bad_input;
      continue;
    }
    if (ranks) add_rankings(results, labels, logits, options);
    for (std::size_t j = 0; j < paths[i].size(); ++j) {
      results[j].file = paths[i][j];
      save_npy(results[j].file, results[j].value);
    }

    if (options.model.json) {
      std::vector<Json> outputs;
      outputs.reserve(results.size());
      for (const Result& result : results) outputs.push_back(to_json(result));
      json.push_back(Json::object({{"files", calls[i]}, {"outputs", outputs}}));
    } else {
      if (calls.size() > 1) fmt::print("{}==> {} <==\n", i == 0 ? "" : "\n", calls[i][0]);
      for (const Result& result : results) print(result);
    }
  }
  if (options.model.json) Json::object({{"model", options.model.path}, {"results", json}}).print();
  return status;
}

}  // namespace

Command run_command() {
  const auto options = std::make_shared<RunFlags>();
  return {.name = "run",
          .summary = "Run a model on .npy, JPEG or PNG files",
          .example = "faltung run resnet18.onnx cat.jpg --preprocess imagenet --top 5",
          .options = options->model.with({
              {.names = "FILE",
               .target = &options->files,
               .help = "[NAME=]FILE for each input. A one-input model runs on each file in turn"},
              {.names = "-o,--output",
               .target = &options->directory,
               .help = "Write one .npy file for each output into this directory",
               .placeholder = "DIR"},
              {.names = "--top",
               .target = &options->top,
               .help = "Print the K best classes with their scores",
               .placeholder = "K"},
              {.names = "--labels",
               .target = &options->labels,
               .help = "Class names, one on each line (--top is then 5 by default)",
               .placeholder = "FILE"},
              preprocess_option(options->preprocess),
          }),
          .run = [options] { return run(*options); }};
}

}  // namespace faltung::cli
