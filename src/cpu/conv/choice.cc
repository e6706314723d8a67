#include "cpu/conv/choice.h"

#include "cpu/conv/algorithm.h"
#include "cpu/conv/transform.h"

namespace faltung::cpu {
namespace {

std::string to_string(const Method& method) {
  const std::string tile = join(method.tile, "x");
  switch (method.kind) {
    case Method::Kind::direct: return "direct";
    case Method::Kind::im2col: return "im2col";
    case Method::Kind::depthwise: return "depthwise";
    case Method::Kind::planar: return "planar";
    case Method::Kind::winograd: return "winograd " + tile;
    case Method::Kind::winograd_fp16: return "winograd_fp16 " + tile;
    case Method::Kind::fft: return "fft " + tile;
  }
  bug("no such method");
}

}  // namespace

std::string to_string(const ConvChoice& choice) {
  return text("{} in {} parts by {} of the channels", to_string(choice.method),
              join(choice.tiling.parts, "x"), choice.tiling.channel_parts);
}

std::vector<Method> methods_for(const DenseConv& conv, const Conv& op, const Request& request) {
  using enum Method::Kind;
  if (op.algorithm == Algorithm::gemm) return {{im2col}};
  std::vector<Method> methods;
  if (op.algorithm == Algorithm::automatic || op.algorithm == Algorithm::direct) {
    // With one channel in all, a GEMM still has rows to share the weights.
    const bool has_channels = conv.filter.groups > 1 || op.pass == ConvPass::weight_grad;
    methods.push_back({conv.filter.depthwise() && has_channels ? depthwise : direct});
    if (suits_planar(conv)) methods.push_back({planar});
  }
  // The phases of a strided input gradient have no transforms.
  if (product(op.window.stride) == 1 || op.pass != ConvPass::input_grad) {
    add_transforms(conv, op, request, methods);
  }
  return methods;
}

}  // namespace faltung::cpu
