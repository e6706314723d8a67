#include "cpu/conv/choice.h"

#include "cpu/conv/algorithm.h"
#include "cpu/conv/transform.h"

namespace faltung::cpu {
namespace {

std::string to_string(const Method& method) {
  const std::string tile = join(method.tile, "x");
  switch (method.kind) {
    case Method::Kind::direct: return method.bfloat16 ? "direct in bfloat16" : "direct";
    case Method::Kind::im2col: return method.bfloat16 ? "im2col in bfloat16" : "im2col";
    case Method::Kind::depthwise: return "depthwise";
    case Method::Kind::planar: return "planar";
    case Method::Kind::winograd:
      return "winograd " + tile + (method.packs_late ? " packed late" : "");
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
  std::vector<Method> methods;
  if (op.algorithm == Algorithm::gemm) methods.push_back({im2col});
  if (op.algorithm == Algorithm::automatic || op.algorithm == Algorithm::direct) {
    // With one channel in all, a GEMM still has rows to share the weights.
    const bool has_channels = conv.filter.groups > 1 || op.pass == ConvPass::weight_grad;
    methods.push_back({conv.filter.depthwise() && has_channels ? depthwise : direct});
    if (suits_planar(conv)) methods.push_back({planar});
  }
  if (!methods.empty() && methods[0].kind != depthwise && bfloat16_config(request))
    methods.push_back({.kind = methods[0].kind, .bfloat16 = true});
  // The phases of a strided input gradient have no transforms.
  if (product(op.window.stride) == 1 || op.pass != ConvPass::input_grad) {
    add_transforms(conv, op, request, methods);
  }
  return methods;
}

}  // namespace faltung::cpu
