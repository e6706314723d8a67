// The ways to run a convolution, and the choice among them.
#pragma once

#include <faltung/function.h>

#include "gpu/conv/geometry.h"

namespace faltung::gpu {

/// `fixed` says whether the packed weights are kept between calls.
void lower_conv(Lowered& lowered, const Node& node, const WithEpilogue& fused, Math math,
                bool fixed);
void lower_pool(CommandList& list, const Node& node);
void lower_max_pool_grad(CommandList& list, const Node& node);

/// One item for each output, or one reduction for each weight. It suits depthwise layers.
void convolve_directly(Lowered& lowered, const Layer& layer);
/// Its faster form for one input channel in a group, on weights that are packed in the same way.
/// False, with nothing done, if that does not suit the layer or the target.
bool convolve_depthwise(CommandList& list, const Layer& layer);

/// A convolution as `batch` matrix products, each of (rows, depth) inputs by (depth, outputs)
/// weights. A row is a pixel or a tile. Functions that make matrices fill their padding with zeros.
class ConvAlgorithm {
 public:
  ConvAlgorithm(Int batch, Int rows, Int depth) : batch(batch), rows(rows), depth(depth) {}
  virtual ~ConvAlgorithm() = default;
  virtual Algorithm kind() const = 0;
  virtual std::string detail() const { return {}; }

  // These three give the place of a block in the step's operand or result, if it lies there as it
  // is. Otherwise they take scratch for it.

  /// Some rows of the inputs.
  virtual Ref read_input(CommandList& list, Int first, Int height, Int width) const = 0;
  /// Some rows of the outputs' gradient.
  virtual Ref read_gradient(CommandList& list, Int first, Int height, Int width) const = 0;
  /// Where some rows of the outputs are to be computed.
  virtual Ref place_output(CommandList& list, Int first, Int height, Int width) const = 0;
  virtual void write_output(CommandList& list, const Block& block) const = 0;

  /// For a packing: the weights, as matrices of (height, width).
  virtual void pack_weights(CommandList& list, Int height, Int width) const = 0;
  /// Stores the weights' gradient, given as transposed matrices.
  virtual void write_weights(CommandList& list, const Block& block) const = 0;

  const Int batch, rows, depth;
};

/// A row holds what one output pixel reads.
std::unique_ptr<ConvAlgorithm> im2col(const Layer& layer);
/// Winograd's F(tile, 3) on the last two axes, or on the last alone. Depth joins the products' sum.
std::unique_ptr<ConvAlgorithm> winograd(const Layer& layer, int tile);
bool suits_winograd(const SpacedGeometry& s);

/// Runs any pass through an algorithm, in chunks of rows that keep its scratch bounded.
void convolve_by_products(Lowered& lowered, const Layer& layer, const ConvAlgorithm& algorithm);

/// A strided input gradient without the zeros between its inputs: a product gives what each input
/// pixel adds under each tap, and each output collects its share. False, with nothing done, if that
/// would take too much scratch.
bool convolve_by_folding(Lowered& lowered, const Layer& layer);

/// The rows from `first` on of a geometry's unfolded input, with a matrix for each group.
Ref unfold(CommandList& list, const SpacedGeometry& geometry, DType dtype, Int groups,
           const Block& source);

}  // namespace faltung::gpu
