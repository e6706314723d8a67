// Any pass of a convolution as batched matrix products, a chunk of rows at a time.
#include "gpu/conv/conv.h"
#include "gpu/kernels/reduce.h"

namespace faltung::gpu {
namespace {

// The weight gradient's long sum is cut into runs of about this many rows. They give a GPU
// products to run side by side, and keep rounding errors small.
constexpr Int kRun = 512;

/// The rows in each of the equal chunks that cover the scheme, given the sizes of a weight matrix.
Int chunk_rows(const Target& target, const Scheme& scheme, DType dtype, Int depth, Int outputs) {
  // Each chunk passes over all the weights, so it may take as much memory as they do.
  const Int elements =
      std::max(target.chunk_bytes / item_size(dtype) / scheme.batch, depth * outputs);
  const Int most = std::max<Int>(elements / (depth + outputs), 1);
  return ceil_div(scheme.rows, ceil_div(scheme.rows, most));
}

void compute_outputs(Lowered& lowered, const Layer& layer, const Scheme& scheme) {
  Recipe& recipe = lowered.recipe;
  const Target& target = recipe.target;
  Gemm gemm = padded(target, {layer.dtype, scheme.batch, 0, layer.w.outputs, scheme.depth});
  scheme.pack_weights(lowered.pack(gemm.batch * gemm.k * gemm.n, layer.dtype), gemm.k, gemm.n);
  const Int chunk =
      round_up(chunk_rows(target, scheme, layer.dtype, gemm.k, gemm.n), target.m_multiple);
  for (Int first = 0; first < scheme.rows; first += chunk) {
    recipe.scratch_used = 0;
    gemm.m = round_up(std::min(chunk, scheme.rows - first), target.m_multiple);
    const Ref inputs = scheme.read_input(recipe, first, gemm.m, gemm.k);
    const Ref outputs = scheme.place_output(recipe, first, gemm.m, gemm.n);
    multiply(recipe, gemm, inputs, Ref::operand(1), outputs);
    scheme.write_output(recipe, {outputs, first, gemm.m, gemm.n});
  }
}

void compute_weights(Recipe& recipe, const Layer& layer, const Scheme& scheme) {
  const DType dtype = layer.dtype;
  Gemm gemm = padded(recipe.target, {dtype, 0, layer.w.outputs, scheme.depth, 0, true});
  const Int rows = chunk_rows(recipe.target, scheme, dtype, gemm.n, gemm.m);
  // The runs' sums together take less memory than their operands.
  const Int runs = ceil_div(rows, std::max(kRun, 2 * std::min(gemm.m, gemm.n)));
  gemm.batch = scheme.batch * runs;
  gemm.k = round_up(ceil_div(rows, runs), recipe.target.k_multiple);
  const Int chunk = runs * gemm.k;

  Ref sums = recipe.scratch(gemm.batch * gemm.m * gemm.n, dtype);
  const Int kept = recipe.scratch_used;
  for (Int first = 0; first < scheme.rows; first += chunk) {
    const Ref gradients = scheme.read_gradient(recipe, first, chunk, gemm.m);
    const Ref inputs = scheme.read_input(recipe, first, chunk, gemm.n);
    gemm.accumulates = first > 0;
    multiply(recipe, gemm, gradients, inputs, sums);
    recipe.scratch_used = kept;
  }
  if (runs > 1) {
    const auto terms = Formula::compact(sums, dtype, {scheme.batch, runs, gemm.m * gemm.n});
    sums = recipe.scratch(scheme.batch * gemm.m * gemm.n, dtype);
    reduce(recipe, {Scalar::add, {1}}, terms, sums);
  }
  scheme.write_weights(recipe, {sums, 0, gemm.m, gemm.n});
}

}  // namespace

void convolve_by_products(Lowered& lowered, const Layer& layer, const Scheme& scheme) {
  lowered.algorithm = scheme.algorithm();
  lowered.detail = scheme.detail();
  if (layer.pass == ConvPass::weight_grad) {
    compute_weights(lowered.recipe, layer, scheme);
  } else {
    compute_outputs(lowered, layer, scheme);
  }
}

}  // namespace faltung::gpu
