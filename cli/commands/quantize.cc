// faltung quantize
#include <faltung/io.h>
#include <faltung/model.h>

#include <algorithm>
#include <memory>

#include "command.h"
#include "folders.h"
#include "input_files.h"
#include "json.h"
#include "output_files.h"
#include "progress.h"

namespace faltung::cli {
namespace {

constexpr int kDefaultSamples = 128;

struct QuantizeFlags {
  std::string model, data, output;
  PreprocessFlags preprocess;
  std::vector<std::string> keep_float;
  double max_error = 0;
  std::optional<int> samples, threads;
  bool reduce_range = false, json = false;
};

/// Several inputs each have a folder of their name, with files of the same names.
std::vector<CallFiles> find_calls(const std::string& folder, const std::vector<Input>& inputs) {
  if (inputs.empty()) fail("the model takes no input, so there is nothing to calibrate");
  std::map<std::filesystem::path, CallFiles> by_name;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::filesystem::path own = inputs.size() > 1 ? folder + "/" + inputs[i].name : folder;
    if (inputs.size() > 1 && !std::filesystem::is_directory(own))
      fail("{}: there is no such folder; each input needs its own, and {}", own.string(),
           describe(inputs));
    for (const std::string& file : pictures_and_arrays(own)) {
      std::filesystem::path name = std::filesystem::path(file).lexically_relative(own);
      CallFiles& call = by_name[inputs.size() > 1 ? name.replace_extension() : name];
      call.resize(inputs.size());
      if (!call[i].empty()) fail("{} and {} are both given for one sample", call[i], file);
      call[i] = file;
    }
  }
  std::vector<CallFiles> calls;
  for (const auto& [name, files] : by_name) {
    if (const auto missing = std::ranges::find(files, ""); missing != files.end())
      fail("the sample \"{}\" has no file for {}", name.string(),
           describe(inputs[missing - files.begin()]));
    calls.push_back(files);
  }
  return calls;
}

/// An array may hold a batch of any size, or lack the batch axis, so the library checks its shape.
Function::Arguments read_sample(const CallFiles& files, const Model& model,
                                const Preprocessing& preprocess) {
  Function::Arguments sample;
  for (const Input& input : model.inputs()) {
    const std::string& file = files[sample.size()];
    sample.push_back(about(file, [&] {
      return is_picture(file) ? read_picture(file, input, preprocess).argument
                              : load_npy_as_stored(file);
    }));
  }
  return sample;
}

Json to_json(const QuantizeFlags& flags, const QuantizeReport& report) {
  std::vector<Json> outputs;
  for (const auto& [name, error] : report.outputs)
    outputs.push_back(Json::object({{"name", name}, {"error", error}}));
  std::vector<Json> layers;
  for (const QuantizeReport::Layer& layer : report.layers) {
    layers.push_back(Json::object({{"name", layer.name},
                                   {"weights", layer.weights},
                                   {"is_quantized", layer.is_quantized},
                                   {"error", layer.error}}));
  }
  return Json::object({{"model", flags.model},
                       {"output", flags.output},
                       {"calibrated_on", report.calibrated_on},
                       {"checked_on", report.checked_on},
                       {"used_gradients", report.used_gradients},
                       {"share_in_8_bits", report.share_in_8_bits},
                       {"outputs", outputs},
                       {"float_ms", report.float_seconds * 1000},
                       {"ms", report.seconds * 1000},
                       {"layers", layers}});
}

Status quantize(const QuantizeFlags& flags) {
  const Model model = load(flags.model);
  check_writable(flags.output, flags.model);
  const std::vector<CallFiles> calls = find_calls(flags.data, model.inputs());
  const auto has_picture = [](const CallFiles& files) {
    return std::ranges::any_of(files, [](const std::string& file) { return is_picture(file); });
  };
  if (flags.preprocess.any() && std::ranges::none_of(calls, has_picture))
    fail(
        "{}: --preprocess applies to JPEG and PNG files and other images, and it holds only arrays",
        flags.data);

  QuantizeOptions options{
      .keep_float = flags.keep_float, .reduce_range = flags.reduce_range, .threads = flags.threads};
  if (flags.max_error > 0) options.max_error = flags.max_error;
  // Spread evenly, since a folder is often sorted by class.
  const std::size_t wanted =
      std::min<std::size_t>(flags.samples.value_or(kDefaultSamples), calls.size());
  if (wanted < calls.size())
    report(fmt::format("using {} of the {} samples", wanted, calls.size()));
  std::vector<Function::Arguments> samples;
  for (std::size_t i = 0; i < wanted; ++i) {
    const CallFiles& files = calls[i * calls.size() / wanted];
    samples.push_back(read_sample(files, model, choose_preprocessing(model, flags.preprocess)));
    std::string& name = options.sample_names.emplace_back();
    for (const std::string& file : files) name += (name.empty() ? "" : ", ") + file;
  }

  std::optional<Progress> progress;
  options.progress = [&](Int done, Int total, const std::string& stage) {
    if (!progress) progress.emplace(0, total);
    progress->show(done, stage);
  };
  const Model quantized = model.quantize(samples, options);
  progress.reset();
  quantized.save(flags.output);
  if (flags.json) {
    to_json(flags, *quantized.quantize_report()).print();
  } else {
    fmt::print("{}saved {}\n", to_string(*quantized.quantize_report()), flags.output);
  }
  return Status::done;
}

}  // namespace

Command quantize_command() {
  const auto flags = std::make_shared<QuantizeFlags>();
  return {
      .name = "quantize",
      .summary = "Give a model 8-bit weights and activations, calibrated on samples",
      .example = "faltung quantize resnet18.onnx --data photos --preprocess imagenet -o int8.onnx",
      .options =
          {{.names = "MODEL", .target = &flags->model, .help = "An ONNX file", .required = true},
           {.names = "--data",
            .target = &flags->data,
            .help = "A folder of typical inputs: JPEG, PNG or .npy files",
            .placeholder = "DIR",
            .required = true},
           {.names = "-o,--output",
            .target = &flags->output,
            .help = "Where to write the quantised model",
            .placeholder = "FILE",
            .required = true},
           flags->preprocess.kind_option(),
           flags->preprocess.mean_option(),
           flags->preprocess.std_option(),
           {.names = "--samples",
            .target = &flags->samples,
            .help = fmt::format("The most files to use (default: {})", kDefaultSamples),
            .placeholder = "N"},
           {.names = "--keep-float",
            .target = &flags->keep_float,
            .help = "A layer to leave in float; may be repeated",
            .placeholder = "NODE"},
           {.names = "--max-error",
            .target = &flags->max_error,
            .help = "Leave layers in float until no output's relative error is above this",
            .placeholder = "ERROR"},
           {.names = "--reduce-range",
            .target = &flags->reduce_range,
            .help = "7-bit weights, for other runtimes on x86 CPUs without VNNI"},
           {.names = "--threads",
            .target = &flags->threads,
            .help = "CPU threads (default: all that this process may use)",
            .placeholder = "N"},
           json_option(flags->json)},
      .run = [flags] { return quantize(*flags); }};
}

}  // namespace faltung::cli
