// The transforms that turn the convolution of a tile into products position by position.
#pragma once

#include <memory>

#include "cpu/conv/choice.h"

namespace faltung::cpu {

struct Transform {
  Algorithm algorithm;
  std::string detail;
  simd::TileShape shape;
  simd::Transforms kernels;
  Int positions;
  /// The estimated cycles to transform one vector of channels of a tile, either way.
  double cycles;
  std::shared_ptr<const std::vector<float>> roots{};
};

/// Adds the transforms that a choice of algorithm leaves open for one pass of a convolution. There
/// are none if the dilation does not fit an output tile.
void add_transforms(const DenseConv& conv, const Conv& op, const Request& request,
                    std::vector<Method>& methods);
Transform transform_of(const Method& method, const ConvGeometry& geometry);

/// Whether the operation asks for an algorithm that has a transform. An Error if that cannot serve
/// it. The geometry is the forward one.
bool forces_transform(const Conv& op, const Request& request, const ConvGeometry& geometry);

/// Whether the smallest output tile, which holds a tile for each phase of the dilation, is small.
bool dilation_fits_an_output_tile(const ConvGeometry& s);

}  // namespace faltung::cpu
