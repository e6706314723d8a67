// How a convolution runs on the CPU, as plain data. Choosing gives a ConvChoice and running reads
// one, so a choice can be printed, compared and forced.
#pragma once

#include "cpu/conv/output_tiles.h"
#include "cpu/kernels.h"

namespace faltung::cpu {

struct Method {
  enum class Kind : std::uint8_t {
    direct,
    im2col,
    depthwise,
    planar,
    winograd,
    winograd_fp16,
    fft
  };
  Kind kind;
  /// By height and width: the outputs of a Winograd tile, or the inputs of an FFT tile.
  std::array<Int, 2> tile{};
  /// Whether the direct or the im2col method rounds its operands.
  bool bfloat16 = false;
  /// Whether Winograd transforms each block of weights just before it is used. That suits large
  /// weights that change at every call, and that a task reads only once.
  bool packs_late = false;

  bool operator==(const Method&) const = default;
};

struct ConvChoice {
  Method method;
  Tiling tiling;

  bool operator==(const ConvChoice&) const = default;
};
std::string to_string(const ConvChoice& choice);

/// The methods that the operation's `algorithm` and the math mode leave open for one of its passes.
std::vector<Method> methods_for(const DenseConv& conv, const Conv& op, const Request& request);

// The forward convolution and the input gradient.

/// For each method, the tilings that the cost model weighs, the best first.
std::vector<ConvChoice> conv_choices(const Request& request);
ConvChoice choose_conv(const Request& request);
Kernel conv_kernel(const Request& request, const ConvChoice& choice);

// The same for the weight gradient.

std::vector<ConvChoice> weight_grad_choices(const Request& request);
ConvChoice choose_weight_grad(const Request& request);
Kernel weight_grad_kernel(const Request& request, const ConvChoice& choice);

}  // namespace faltung::cpu
