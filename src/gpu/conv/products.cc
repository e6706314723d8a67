// Any pass of a convolution as batched matrix products, a chunk of rows at a time.
#include "gpu/conv/conv.h"
#include "gpu/kernels/reduce.h"

namespace faltung::gpu {
namespace {

// The weight gradient's long sum is cut into runs of about this many rows. They give a GPU
// products to run side by side, and keep rounding errors small.
constexpr Int kRun = 512;

/// The rows in each of the equal chunks that cover the rows, given the sizes of a weight matrix.
Int chunk_rows(const Target& target, const ConvAlgorithm& algorithm, DType dtype, Int depth,
               Int outputs) {
  // Each chunk passes over all the weights, so it may take as much memory as they do.
  const Int elements =
      std::max(target.chunk_bytes / item_size(dtype) / algorithm.batch, depth * outputs);
  const Int most = std::max<Int>(elements / (depth + outputs), 1);
  return ceil_div(algorithm.rows, ceil_div(algorithm.rows, most));
}

void compute_outputs(Lowered& lowered, const Layer& layer, const ConvAlgorithm& algorithm) {
  CommandList& list = lowered.list;
  const Target& target = list.target;
  Gemm gemm = padded(target, {layer.dtype, algorithm.batch, 0, layer.w.outputs, algorithm.depth});
  algorithm.pack_weights(lowered.pack(gemm.batch * gemm.k * gemm.n, layer.dtype), gemm.k, gemm.n);
  const Int chunk =
      round_up(chunk_rows(target, algorithm, layer.dtype, gemm.k, gemm.n), target.m_multiple);
  for (Int first = 0; first < algorithm.rows; first += chunk) {
    list.scratch_used = 0;
    gemm.m = round_up(std::min(chunk, algorithm.rows - first), target.m_multiple);
    const Ref inputs = algorithm.read_input(list, first, gemm.m, gemm.k);
    const Ref outputs = algorithm.place_output(list, first, gemm.m, gemm.n);
    multiply(list, gemm, inputs, Ref::operand(1), outputs);
    algorithm.write_output(list, {outputs, first, gemm.m, gemm.n});
  }
}

void compute_weights(CommandList& list, const Layer& layer, const ConvAlgorithm& algorithm) {
  const DType dtype = layer.dtype;
  Gemm gemm = padded(list.target, {dtype, 0, layer.w.outputs, algorithm.depth, 0, true});
  const Int rows = chunk_rows(list.target, algorithm, dtype, gemm.n, gemm.m);
  // The runs' sums together take less memory than their operands.
  const Int runs = ceil_div(rows, std::max(kRun, 2 * std::min(gemm.m, gemm.n)));
  gemm.batch = algorithm.batch * runs;
  gemm.k = round_up(ceil_div(rows, runs), list.target.k_multiple);
  const Int chunk = runs * gemm.k;

  Ref sums = list.scratch(gemm.batch * gemm.m * gemm.n, dtype);
  const Int kept = list.scratch_used;
  for (Int first = 0; first < algorithm.rows; first += chunk) {
    const Ref gradients = algorithm.read_gradient(list, first, chunk, gemm.m);
    const Ref inputs = algorithm.read_input(list, first, chunk, gemm.n);
    gemm.accumulates = first > 0;
    multiply(list, gemm, gradients, inputs, sums);
    list.scratch_used = kept;
  }
  if (runs > 1) {
    const auto terms = Formula::compact(sums, dtype, {algorithm.batch, runs, gemm.m * gemm.n});
    sums = list.scratch(algorithm.batch * gemm.m * gemm.n, dtype);
    reduce(list, {Scalar::add, {1}}, terms, sums);
  }
  algorithm.write_weights(list, {sums, 0, gemm.m, gemm.n});
}

}  // namespace

void convolve_by_products(Lowered& lowered, const Layer& layer, const ConvAlgorithm& algorithm) {
  lowered.algorithm = algorithm.kind();
  lowered.detail = algorithm.detail();
  if (layer.pass == ConvPass::weight_grad) {
    compute_weights(lowered.list, layer, algorithm);
  } else {
    compute_outputs(lowered, layer, algorithm);
  }
}

}  // namespace faltung::gpu
