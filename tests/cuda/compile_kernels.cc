// Compiles every kernel of the selftest, of ResNet-18's training step and of further models as
// CUDA. It takes no GPU. Each model has a file input.npy beside it.
//
//   compile_kernels FOLDER [MODEL.onnx...]
#include <faltung/faltung.h>

#include <filesystem>
#include <fstream>
#include <future>

#include "gpu/conv/library.h"
#include "gpu/cuda/compiler.h"
#include "gpu/lower.h"
#include "passes/fused.h"
#include "runtime/function_impl.h"
#include "selftest/cases.h"

namespace faltung {
namespace {

/// The name of the kernel in each distinct source.
using Sources = std::map<std::string, std::string>;

/// Lowers as the cuda device does, both with and without cuDNN, and only keeps the sources.
class Collector final : public Device {
 public:
  explicit Collector(Sources& sources) : sources_(sources) {}

  std::string name() const override { return "collector"; }
  int threads() const override { return 1; }
  bool has_kernel(const Node& node) const override { return gpu::has_kernel(node); }
  bool compiles_regions() const override { return true; }
  void execute(const std::function<void()>& /*launches*/) const override { bug("nothing runs"); }

  Kernel lower(const Node& node, const Placement& placement) const override {
    if (gpu::runs_on_host(node)) return {};
    keep(gpu::lower(node, placement, {}, Math::standard));
    for (const gpu::LibraryCall& call : gpu::library_calls(node, {}, Math::standard)) {
      keep(call.lowered);
      keep(call.after);
    }
    return {};
  }

 private:
  void keep(const gpu::Lowered& lowered) const {
    keep(lowered.list.commands);
    keep(lowered.packing.commands);
  }
  void keep(const std::vector<gpu::Command>& commands) const {
    for (const gpu::Command& command : commands) {
      if (const auto* dispatch = std::get_if<gpu::Dispatch>(&command))
        sources_[dispatch->source] = dispatch->name;
    }
  }

  Sources& sources_;
};

void collect(const Graph& graph, Sources& sources) {
  const DevicePtr device = std::make_shared<Collector>(sources);
  Trace trace;
  const Graph compiled = optimized(graph, *device, Math::standard, trace);
  schedule(compiled, device, Math::standard, true);
  for (const Expr& x : topological_order(compiled.outputs)) {
    if (const auto* derived = as<Derived>(x))
      Plan::of_fixed(derived->source, device, Math::standard);
  }
}

Graph resnet18_step() {
  std::vector<Parameter> parameters;
  const auto apply = [&](const nn::Layer& layer, const Expr& x) {
    for (const auto& [name, parameter] : layer.parameters()) parameters.push_back(parameter);
    return layer(x, true);
  };
  const auto unit = [&](const Expr& x, Int channels, Int kernel, Int stride) {
    const nn::Conv conv(
        x.shape(1).value(), channels, kernel,
        {.stride = stride, .padding = kernel / 2, .bias = false, .init = nn::Init::zeros});
    return apply(nn::BatchNorm(channels), apply(conv, x));
  };
  const Expr images = input("images", {64, 3, 224, 224});
  const Expr labels = input("labels", {64}, DType::int64);
  Expr x = max_pool(relu(unit(images, 64, 7, 2)), 3, {.stride = 2, .padding = 1});
  for (const Int channels : {64, 64, 128, 128, 256, 256, 512, 512}) {
    const Int stride = channels / x.shape(1).value();
    const Expr y = unit(relu(unit(x, channels, 3, stride)), channels, 3, 1);
    x = relu(y + (stride > 1 ? unit(x, channels, 1, stride) : x));
  }
  const Expr logits = apply(nn::Linear(512, 1000), mean(x, {.axis = Axes{2, 3}}));
  const Expr loss = mean(cross_entropy(logits, labels));
  const optim::SGD sgd(parameters, 0.1, {.momentum = 0.9, .weight_decay = 1e-4});
  return with_updates({images, labels}, {loss}, sgd.updates(loss));
}

Graph graph_of(const std::filesystem::path& path) {
  const Tensor sample = load_npy(path.parent_path() / "input.npy");
  const Expr x = input("x", to_shape(sample.shape()), sample.dtype());
  return with_updates({x}, load(path)({x}), {});
}

void compile_all(const Sources& sources, int architecture, const std::filesystem::path& folder) {
  int number = 0;
  for (const auto& [source, name] : sources) {
    std::string cubin;
    try {
      cubin = gpu::cuda::compile_kernel(source, architecture);
    } catch (const DeviceError& error) {
      fail("{}\n{}", source, error.what());
    }
    // The driver looks a kernel up by this name.
    if (cubin.find(text(".text.{}", name) + '\0') == std::string::npos)
      fail("the cubin of this source has no kernel {}:\n{}", name, source);
    std::ofstream file(folder / text("{:03}_{}.sm_{}.cubin", ++number, name, architecture),
                       std::ios::binary);
    if (!(file << cubin << std::flush)) fail("cannot write to {}", folder.string());
  }
}

/// A GPU that is newer than NVRTC gets PTX, and one that is too old is refused by name.
void check_unknown_architectures(const std::string& source) {
  if (gpu::cuda::compile_kernel(source, 990).find(".target sm_") == std::string::npos)
    fail("sm_990 does not get PTX");
  try {
    gpu::cuda::compile_kernel(source, 20);
  } catch (const DeviceError& error) {
    if (std::string_view(error.what()).starts_with("this GPU is sm_20, but")) return;
    throw;
  }
  fail("sm_20 is not refused");
}

void check(const std::filesystem::path& folder, std::span<char*> models) {
  Sources sources;
  for (const KernelCase& each : kernel_cases()) {
    if (!each.is_cpu_only) collect(each.graph_and_arguments().first, sources);
  }
  const std::size_t of_selftest = sources.size();
  collect(resnet18_step(), sources);
  for (const char* model : models) collect(graph_of(model), sources);

  check_unknown_architectures(sources.begin()->first);
  std::filesystem::create_directories(folder);
  auto other = std::async(std::launch::async, [&] { compile_all(sources, 80, folder); });
  compile_all(sources, 90, folder);
  other.get();
  fmt::print(
      "{} compiled {} kernels ({} of the selftest, {} more of ResNet-18's training step and {} "
      "models) for sm_80 "
      "and sm_90: {} cubins in {}\n",
      gpu::cuda::nvrtc_version(), sources.size(), of_selftest, sources.size() - of_selftest,
      models.size(), 2 * sources.size(), folder.string());
}

}  // namespace
}  // namespace faltung

int main(int argc, char** argv) {
  try {
    if (argc < 2) faltung::fail("usage: compile_kernels FOLDER [MODEL.onnx...]");
    faltung::check(argv[1], {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
