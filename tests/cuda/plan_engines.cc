// Asks cuDNN for the engine of each convolution in the benchmark's networks, for all three passes,
// and prints them. It takes no GPU: cuDNN plans for the description of an H100.
#include <faltung/faltung.h>

#include "gpu/conv/library.h"
#include "gpu/cuda/cudnn.h"
#include "ops/conv.h"
#include "passes/fused.h"

namespace faltung {
namespace {

constexpr const char* kH100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0,
  "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132,
  "warpSize": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152,
  "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "l2CacheSize": 52428800, "totalGlobalMem": 85017493504, "smClockRateKHz": 1980000,
  "memClockRateKHz": 2619000})";

/// A convolution on square images or cubes. One whose kernel is its stride has no padding.
struct Layer {
  Int size, inputs, outputs, kernel, stride = 1, groups = 1;
  auto operator<=>(const Layer&) const = default;
};

struct Network {
  std::string name;
  Int batch;
  int rank;
  std::vector<Layer> layers;
};

std::vector<Layer> resnet(bool has_bottlenecks) {
  std::vector<Layer> layers = {{224, 3, 64, 7, 2}};
  for (Int size = 56, inputs = 64, width = 64; width <= 512; width *= 2) {
    const Int stride = width == 64 ? 1 : 2;
    const Int small = size / stride;
    const Int outputs = has_bottlenecks ? 4 * width : width;
    if (has_bottlenecks) {
      layers.insert(
          layers.end(),
          {{size, inputs, width, 1}, {small, width, outputs, 1}, {small, outputs, width, 1}});
    }
    layers.push_back({size, has_bottlenecks ? width : inputs, width, 3, stride});
    layers.push_back({small, width, width, 3});
    if (inputs != outputs) layers.push_back({size, inputs, outputs, 1, stride});
    size = small;
    inputs = outputs;
  }
  return layers;
}

std::vector<Layer> vgg16() {
  std::vector<Layer> layers;
  Int size = 224;
  Int inputs = 3;
  for (const Int width : {64, 128, 256, 512, 512}) {
    layers.insert(layers.end(), {{size, inputs, width, 3}, {size, width, width, 3}});
    size /= 2;
    inputs = width;
  }
  return layers;
}

std::vector<Layer> mobilenet_v2() {
  std::vector<Layer> layers = {
      {224, 3, 32, 3, 2}, {112, 32, 32, 3, 1, 32}, {112, 32, 16, 1}, {7, 320, 1280, 1}};
  Int size = 112;
  Int inputs = 16;
  const auto block = [&](Int outputs, Int stride) {
    const Int wide = 6 * inputs;
    layers.insert(layers.end(), {{size, inputs, wide, 1},
                                 {size, wide, wide, 3, stride, wide},
                                 {size / stride, wide, outputs, 1}});
    size /= stride;
    inputs = outputs;
  };
  for (const auto& [outputs, stride] : {std::pair(24, 2), {32, 2}, {64, 2}, {96, 1}, {160, 2}}) {
    block(outputs, stride);
    block(outputs, 1);
  }
  block(320, 1);
  return layers;
}

std::vector<Layer> convnext_tiny() {
  std::vector<Layer> layers = {{224, 3, 96, 4, 4}};
  for (Int size = 56, width = 96; size >= 7; size /= 2, width *= 2) {
    layers.push_back({size, width, width, 7, 1, width});
    if (size > 7) layers.push_back({size, width, 2 * width, 2, 2});
  }
  return layers;
}

/// A transposed convolution is the input gradient of the layer that is listed for it.
std::vector<Layer> unet(Int size, Int inputs, Int width) {
  std::vector<Layer> layers = {{size, width, 2, 1}};
  for (int level = 0; level < 3; ++level, size /= 2, inputs = width, width *= 2) {
    layers.insert(layers.end(), {{size, inputs, width, 3}, {size, width, width, 3}});
    if (level < 2)
      layers.insert(layers.end(), {{size, width, 2 * width, 2, 2}, {size, 2 * width, width, 3}});
  }
  return layers;
}

/// The forward pass with a bias and a ReLU, and the two gradients, all channels-last.
std::array<Expr, 3> passes_of(const Layer& layer, const Network& network, Algorithm algorithm) {
  const auto each = [&](Int value) { return Extents(network.rank, value); };
  const Shape padding = to_shape(each(layer.kernel == layer.stride ? 0 : layer.kernel / 2));
  const Activation x_sizes{network.batch, layer.inputs, to_shape(each(layer.size))};
  const Activation w_sizes{layer.outputs, layer.inputs / layer.groups,
                           to_shape(each(layer.kernel))};
  const Expr x = input("x", x_sizes.shape(Channels::last));
  const Expr w = input("w", w_sizes.shape(Channels::first));
  const Conv op{ConvPass::forward,
                {each(layer.stride), each(1), padding, padding},
                layer.groups,
                false,
                algorithm,
                {},
                {Channels::last, Channels::last}};
  const Expr y = make(op, {x, w});
  const Exprs gradients = op.gradient(y, y);
  const WithEpilogue fused{.product = y.node().op, .has_bias = true, .low = 0};
  return {make(fused, {x, w, input("bias", {layer.outputs})}), gradients[0], gradients[1]};
}

/// The first engine that cuDNN offers, or "-".
std::string engine_for(const gpu::cuda::Planner& planner, const Expr& pass, Math math) {
  for (const gpu::LibraryCall& call : gpu::library_calls(pass.node(), {}, math)) {
    const auto offer = planner(call.problem)();
    if (offer.index() != 0) continue;
    const gpu::Convolution& engine = *std::get<0>(offer);
    if (engine.uses_tf32 && math == Math::standard) fail("{} uses TF32 unasked", engine.engine);
    return text("{}{}{}", engine.engine.substr(engine.engine.find(' ') + 1),
                engine.uses_tf32 ? " TF32" : "", call.problem.has_epilogue() ? " fused" : "");
  }
  return "-";
}

void print_engines(const gpu::cuda::Planner& planner, Network network) {
  std::ranges::sort(network.layers, std::greater{});
  network.layers.erase(std::ranges::unique(network.layers).begin(), network.layers.end());
  fmt::print("\n{:<41}{:<33}{}\n", text("{}, batch {}", network.name, network.batch),
             "default: y, dx, dw", "fast: y, dx, dw");
  for (const Layer& layer : network.layers) {
    std::string line = text(
        "{:<41}", text("{} to {} at {}, kernel {}, stride {}{}", layer.inputs, layer.outputs,
                       layer.size, layer.kernel, layer.stride, layer.groups > 1 ? ", dw" : ""));
    for (const Math math : {Math::standard, Math::fast}) {
      int width = 15;
      for (const Expr& pass : passes_of(layer, network, Algorithm::automatic)) {
        const std::string engine = engine_for(planner, pass, math);
        if (engine == "0") fail("{} gets the slow engine 0", line);
        line += text("{:<{}}", engine, std::exchange(width, 9));
      }
    }
    fmt::print("{}\n", line);
  }
}

void check_rules(const gpu::cuda::Planner& planner) {
  const Network flat{"", 64, 2, {}};
  const Layer depthwise{56, 144, 144, 3, 1, 144};
  for (const Expr& pass : passes_of(depthwise, flat, Algorithm::cudnn)) {
    const std::string engine = engine_for(planner, pass, Math::standard);
    if (engine == "-") fail("a layer that asks for cuDNN must get even a slow engine");
    if (engine.ends_with("fused")) fail("an epilogue hides the depthwise engines");
  }
  const Expr dense = passes_of({56, 64, 64, 3}, flat, Algorithm::automatic)[0];
  if (engine_for(planner, dense, Math::bfloat16).find("TF32") == std::string::npos)
    fail("math=bfloat16 does not get the tensor cores");
  for (const int rank : {2, 3}) {
    gpu::ConvProblem problem{};
    problem.stride = Extents(rank, 1);
    for (const int version : {91001, 91002, 91501, 91600}) {
      const bool is_faulty = rank == 3 && (version == 91002 || version == 91501);
      if (gpu::cuda::has_sound_tf32(problem, version) == is_faulty)
        fail("TF32 is misjudged in {}-D for version {}", rank, version);
    }
  }
}

}  // namespace
}  // namespace faltung

int main() {
  using namespace faltung;
  try {
    const gpu::cuda::Planner planner = gpu::cuda::open_cudnn(kH100);
    fmt::print("The engines of {} for an H100. \"-\" means that it has no fast one.\n",
               gpu::cuda::cudnn_version());
    for (const Network& network : {Network{"ResNet-18", 64, 2, resnet(false)},
                                   {"ResNet-50", 1, 2, resnet(true)},
                                   {"ResNet-50", 64, 2, resnet(true)},
                                   {"VGG-16", 64, 2, vgg16()},
                                   {"MobileNetV2", 64, 2, mobilenet_v2()},
                                   {"ConvNeXt-T", 64, 2, convnext_tiny()},
                                   {"U-Net 2-D", 8, 2, unet(256, 3, 32)},
                                   {"U-Net 3-D", 2, 3, unet(64, 1, 16)}})
      print_engines(planner, network);
    check_rules(planner);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
