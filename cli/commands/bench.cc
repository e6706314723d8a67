// faltung bench
#include <faltung/model.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <memory>

#include "command.h"
#include "input_shapes.h"
#include "model_options.h"
#include "plan_json.h"

namespace faltung::cli {
namespace {

struct BenchFlags {
  ModelOptions model;
  std::vector<std::string> shapes;
  std::optional<int> runs;
  bool profile = false;
};

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// Times are in milliseconds.
struct Measurement {
  double load = 0;
  double first_run = 0;
  std::vector<double> runs{};  ///< sorted
  Memory memory{};
  Int peak_resident = 0;
  std::optional<Profile> profile{};

  double percentile(double percent) const {
    const double at = percent / 100 * static_cast<double>(runs.size() - 1);
    return std::lerp(runs[std::llround(std::floor(at))], runs[std::llround(std::ceil(at))],
                     at - std::floor(at));
  }
};

/// The most bytes that this process has held. getrusage would count its parent's too.
Int peak_resident() {
  std::ifstream status("/proc/self/status");
  Int kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes * 1024;
}

void measure(const Function& function, const Function::Arguments& arguments,
             const BenchFlags& options, Measurement& result) {
  const auto time_run = [&] {
    const Stopwatch watch;
    function(arguments);
    return watch.milliseconds();
  };
  result.first_run = time_run();

  // Caches and clock rates settle within a few runs; a slow model's first run has done it.
  const Stopwatch warm_up;
  for (int i = 0; i < 5 && result.first_run + warm_up.milliseconds() < 1000; ++i) time_run();

  const Stopwatch total;
  const auto enough = [&](Int count) {
    if (options.runs) return count >= *options.runs;
    return count >= 1000 || (count >= 5 && total.milliseconds() >= 2000);
  };
  while (!enough(std::ssize(result.runs))) result.runs.push_back(time_run());
  std::ranges::sort(result.runs);

  result.memory = function.memory(arguments);
  result.peak_resident = peak_resident();
  if (options.profile) {
    result.profile =
        function.profile(arguments, {.runs = std::min(static_cast<int>(result.runs.size()), 50)});
  }
}

void print(const Measurement& result) {
  const auto megabytes = [](Int bytes) { return static_cast<double>(bytes) / 1e6; };
  fmt::print("load       {:.3f} ms\n", result.load);
  fmt::print("first run  {:.3f} ms, with compilation\n", result.first_run);
  fmt::print("latency    {:.3f} ms median of {} runs; 80% took {:.3f} to {:.3f}, the best {:.3f}\n",
             result.percentile(50), result.runs.size(), result.percentile(10),
             result.percentile(90), result.percentile(0));
  fmt::print("memory     {:.1f} MB arena, {:.1f} MB derived weights, {:.1f} MB peak resident\n",
             megabytes(result.memory.arena), megabytes(result.memory.weights),
             megabytes(result.peak_resident));
  if (result.profile) fmt::print("\n{}", to_string(*result.profile));
}

Json to_json(Json::Fields fields, const Measurement& result) {
  Json::Fields memory = memory_fields(result.memory);
  memory.emplace_back("peak_resident", result.peak_resident);
  fields.insert(fields.end(), {{"load_ms", result.load},
                               {"first_run_ms", result.first_run},
                               {"runs", result.runs.size()},
                               {"latency_ms", Json::object({{"min", result.percentile(0)},
                                                            {"p10", result.percentile(10)},
                                                            {"median", result.percentile(50)},
                                                            {"p90", result.percentile(90)},
                                                            {"max", result.percentile(100)}})},
                               {"memory", Json::object(memory)}});
  if (result.profile) {
    std::vector<Json> steps;
    for (const Profile::Entry& entry : result.profile->steps) {
      Json::Fields step = step_fields(entry.step);
      step.insert(step.end(), {{"ms", entry.seconds * 1000}, {"gflops", entry.gflops}});
      steps.push_back(Json::object(step));
    }
    fields.emplace_back("profile", steps);
  }
  return Json::object(fields);
}

Status bench(const BenchFlags& options) {
  const Stopwatch loading;
  const Model model = load(options.model.path);
  const Function function = model.compile(options.model.function_options());
  Measurement result{.load = loading.milliseconds()};

  Function::Arguments arguments;
  about(options.model.path, [&] {
    arguments = make_arguments(options.shapes, model.inputs());
    measure(function, arguments, options, result);
  });
  if (options.model.json) {
    to_json(call_fields(options.model, function, model.inputs(), arguments), result).print();
    return Status::done;
  }
  fmt::print("model      {}\n", options.model.path);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    fmt::print("input      {}: {}\n", model.inputs()[i].name, to_string(arguments[i]));
  }
  fmt::print("device     {}, {} thread{}, {} math\n", options.model.device, function.threads(),
             function.threads() == 1 ? "" : "s", options.model.math);
  print(result);
  return Status::done;
}

}  // namespace

Command bench_command() {
  const auto options = std::make_shared<BenchFlags>();
  return {.name = "bench",
          .summary = "Measure a model's load time, latency and memory",
          .example = "faltung bench resnet18.onnx --shape 8x3x224x224 --threads 2 --profile",
          .options = options->model.with({
              shape_option(options->shapes),
              {.names = "--runs",
               .target = &options->runs,
               .help = "Timed runs (default: two seconds' worth, from 5 to 1000)",
               .placeholder = "N"},
              {.names = "--profile", .target = &options->profile, .help = "Also time each step"},
          }),
          .run = [options] { return bench(*options); }};
}

}  // namespace faltung::cli
