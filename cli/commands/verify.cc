// faltung verify
#include <faltung/model.h>
#include <faltung/verify.h>

#include <memory>

#include "command.h"
#include "input_files.h"
#include "input_shapes.h"
#include "model_options.h"
#include "plan_json.h"

namespace faltung::cli {
namespace {

struct VerifyFlags {
  ModelOptions model;
  std::vector<std::string> files;
  std::vector<std::string> shapes;
  PreprocessFlags preprocess;
  bool grad = false;
};

Json to_json(const Finding& finding) {
  return Json::object({{"kind", finding.kind},
                       {"name", finding.name},
                       {"node", finding.node},
                       {"step", finding.step},
                       {"index", finding.index},
                       {"actual", finding.actual},
                       {"expected", finding.expected},
                       {"tolerance", finding.tolerance},
                       {"operation", finding.operation},
                       {"message", finding.message}});
}

Json to_json(Json::Fields fields, const CallFiles& files, const Verification& result) {
  fields.insert(fields.end(), {{"files", files},
                               {"ok", result.ok},
                               {"steps", result.steps},
                               {"rewrites", result.rewrites},
                               {"derivatives", result.derivatives}});
  if (result.fault) fields.emplace_back("fault", to_json(*result.fault));
  if (result.non_finite) fields.emplace_back("non_finite", to_json(*result.non_finite));
  return Json::object(fields);
}

Status verify(const VerifyFlags& options) {
  const bool random = options.files.empty();
  if (random && options.preprocess.any()) fail("--preprocess needs a JPEG or PNG file");
  if (!random && !options.shapes.empty()) fail("--shape is for random input; files give their own");
  const Model model = load(options.model.path);
  const Function function = model.compile(options.model.function_options());
  const std::vector<CallFiles> calls =
      random ? std::vector<CallFiles>(1) : assign_files(options.files, model.inputs());

  bool ok = true;
  std::vector<Json> json;
  for (const CallFiles& files : calls) {
    const std::string subject = describe_call(options.model.path, files);
    const Function::Arguments arguments =
        random
            ? about(subject, [&] { return make_arguments(options.shapes, model.inputs()); })
            : read_arguments(files, model, choose_preprocessing(model, options.preprocess)).values;
    const Verification result =
        about(subject, [&] { return function.verify(arguments, {.grad = options.grad}); });
    ok &= result.ok;
    if (options.model.json) {
      json.push_back(
          to_json(call_fields(options.model, function, model.inputs(), arguments), files, result));
    } else {
      fmt::print("{}{}\n{}", subject, random ? " on random input" : "", to_string(result));
    }
  }
  if (options.model.json) {
    Json::object({{"model", options.model.path}, {"ok", ok}, {"results", json}}).print();
  }
  return ok ? Status::done : Status::check_failed;
}

}  // namespace

Command verify_command() {
  const auto options = std::make_shared<VerifyFlags>();
  return {.name = "verify",
          .summary = "Check each step of a compiled model against the reference",
          .example = "faltung verify resnet18.onnx cat.jpg --preprocess imagenet --grad",
          .options = options->model.with({
              {.names = "FILE",
               .target = &options->files,
               .help = "[NAME=]FILE for each input (default: seeded random values)"},
              {.names = "--grad", .target = &options->grad, .help = "Also check the gradients"},
              shape_option(options->shapes),
              options->preprocess.kind_option(),
              options->preprocess.mean_option(),
              options->preprocess.std_option(),
          }),
          .run = [options] { return verify(*options); }};
}

}  // namespace faltung::cli
